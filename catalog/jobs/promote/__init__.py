"""Promoting the Feather streams that Nautilus stages into a catalog, exactly once."""
