"""Whether market data is any good, judged for each instrument and bar type."""
