"""A small 1.x catalog, a stream and a CSV file to try Drydock on."""
