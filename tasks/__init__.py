"""Prefect tasks: thin, named wrappers with the retry policy."""
