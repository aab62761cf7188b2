from drydock.catalog.formats.identity import row_keys

__all__ = ["row_keys"]
