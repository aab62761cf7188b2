"""Writing users' tables into a catalog."""
