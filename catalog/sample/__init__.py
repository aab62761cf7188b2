"""A small 1.x catalog to try Drydock on."""
