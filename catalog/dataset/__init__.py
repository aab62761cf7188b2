"""What a catalog holds: its directories, the facts of each file, and its instruments."""
