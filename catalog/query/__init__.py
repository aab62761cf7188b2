"""Reading a catalog: selecting its files, querying, checking and inspecting them."""
