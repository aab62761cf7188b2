"""Opening a compressed file, and holding it against the checksum that its vendor published."""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import cast

from zlib_ng import gzip_ng

from drydock.catalog.errors import DataError, explaining_storage

CHECKSUM = ".CHECKSUM"
AGAIN = "Download it again."


@contextmanager
def unpacked(path: Path) -> Iterator[BufferedReader]:
    """The bytes of a plain file, a gzip, or the one file in a zip."""
    if path.suffix.lower() != ".zip":
        with (gzip_ng.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            yield cast(BufferedReader, file)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            names = [it for it in archive.namelist() if not re.search(r"/$|^__MACOSX/", it)]
            if len(names) != 1:
                raise DataError(
                    f"{path}: the zip holds {len(names)} files. Unpack it, and give the directory."
                )
            with archive.open(names[0]) as member:
                yield cast(BufferedReader, member)
    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
        raise DataError(f"{path}: the zip is cut off or unreadable ({error}). {AGAIN}") from error


def checksum_file(path: Path) -> Path:
    return path.with_name(path.name + CHECKSUM)


def require_checksum(path: Path) -> None:
    """`NAME.CHECKSUM` is a line of `sha256sum`."""
    with explaining_storage(stated := checksum_file(path)), path.open("rb") as file:
        wanted = stated.read_bytes().strip()[:64].lower()
        if hashlib.file_digest(file, "sha256").hexdigest().encode() != wanted:
            raise DataError(
                f"{path}: its SHA-256 is not the checksum in {stated.name}. Download both again."
            )
