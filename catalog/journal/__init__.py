"""The one way to change a catalog: the commit protocol, its records, the guard and recovery."""
