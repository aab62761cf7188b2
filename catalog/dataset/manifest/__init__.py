"""What a catalog should hold, and how the disk differs from that."""
