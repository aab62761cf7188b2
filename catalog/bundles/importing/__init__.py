"""Importing bars from CSV files and zipline stores."""
