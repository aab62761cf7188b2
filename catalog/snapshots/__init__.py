"""Folders that hold a catalog's files as they were at one moment, for backtests."""
