"""The SQLite database under `DRYDOCK_HOME`. It describes catalogs, which stay the truth."""
