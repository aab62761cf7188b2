"""What every job is built on: its options, `run`, `DirectoryEdit` and its report."""
