"""Local copies of remote files, for queries and backtests."""
