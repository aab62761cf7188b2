"""Importing bars and ticks from vendors' files and zipline stores."""
