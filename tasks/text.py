"""Names and messages come from users' files, and may hold anything."""


def printable(text: str) -> str:
    """`text` with control characters and stray bytes spelled out.

    The first could drive a terminal. Prefect's server cannot store the second.
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))
