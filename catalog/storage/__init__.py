"""Where catalogs live: local disk and object stores, behind one interface."""
