"""Reading a catalog: its rows in `ts_init` order, its coverage, and exports."""
