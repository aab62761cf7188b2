"""Making one catalog hold what another does, and showing how two differ."""
