"""Finding what is wrong with a catalog, and the command that mends each thing."""
