"""Two catalogs side by side: which rows each lacks, and bringing them over."""
