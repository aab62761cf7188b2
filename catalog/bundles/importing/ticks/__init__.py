"""Importing trades, quotes, books and funding from vendors' files."""
