"""Files that operating systems and tools leave beside data. Every command passes them over."""

import re

CHECKPOINTS = ".ipynb_checkpoints"
# No identifier's directory can match: each is matched whole, and none reads SYMBOL.VENUE.
FOLDERS = {
    "macOS": r"__MACOSX|\.(?:AppleDouble|Trashes|TemporaryItems|Spotlight-V100|fseventsd)",
    "Windows": r"\$RECYCLE\.BIN|System Volume Information",
    "a file manager": r"\.Trash(?:-\d+)?",
    "a file server": r"@eaDir|#recycle|#snapshot|\.snapshot|\.@__thumb",
    "a tool that copies files": r"\.(?:stversions|stfolder|dropbox\.cache|rsync-partial|~tmp~)",
    "Git": r"\.git",
    "Jupyter": re.escape(CHECKPOINTS),
    "Spark": "_temporary",
}
FILES = {
    "macOS": r"\._.*|\.DS_Store|Icon\r|\..*\.icloud",
    "Windows": r"(?i:thumbs\.db|desktop\.ini)|.*:Zone\.Identifier",
    "a file manager": r"\.directory",
    "a file server": r"\.nfs[0-9a-f]+|\.fuse_hidden[0-9a-f]+|\.smbdelete\w+",
    "an editor": r"~\$.*|\.~lock\..*|\..*\.swp",
    "Git": r"\.git(?:keep|ignore|attributes)",
    "a Parquet writer": r"_SUCCESS|_metadata|_common_metadata|\..*\.crc",
}
_MAKERS = [*FOLDERS, *FILES]
_LITTER = re.compile(
    "/(?:{})".format(
        "|".join(
            [*(f"({it})/" for it in FOLDERS.values()), *(rf"({it})\Z" for it in FILES.values())]
        ).replace(".*", "[^/]*")
    )
)


def left_by(path: str) -> str | None:
    """What left the file at this path from a catalog's root, if it is no part of the catalog."""
    found = _LITTER.search(f"/{path}")
    return _MAKERS[(found.lastindex or 0) - 1] if found else None
