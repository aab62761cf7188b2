"""Whether a catalog is healthy, judged from its listings and records, without its lock."""
