"""Renaming an instrument, changing its precision labels and shifting its times."""
