"""The current catalog format: schemas, names, and how files are read and written."""
