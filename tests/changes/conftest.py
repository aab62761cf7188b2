from support.maintained import root  # noqa: F401
