"""Consolidating, deleting, renaming and repairing the files of a catalog."""
