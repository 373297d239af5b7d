"""From a path to its bytes, and from bytes to text."""

import codecs
import io
import sys
import zipfile
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

from bs4.dammit import UnicodeDammit
from xopen import xopen

from empbayes._base.errors import InputError

STANDARD_INPUT = Path("-")
WESTERN = "windows-1252"
ASSUMED = (
    "the file is not UTF-8, so it was read as Windows-1252. If its letters come out wrong, give --encoding."
)


@lru_cache(maxsize=1)
def _all_of(stream: BinaryIO) -> bytes:
    """Standard input can be read only once, and a header may be looked for twice."""
    return stream.read()


def read_bytes(path: Path) -> bytes:
    """The file's content, decompressed."""
    try:
        content = _all_of(sys.stdin.buffer) if path == STANDARD_INPUT else path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        if path.suffix.lower() == ".zip":
            return _only_member(content)
        with xopen(io.BufferedReader(io.BytesIO(content)), "rb", threads=0) as file:
            return file.read()
    except Exception as error:  # each decompressor has its own
        raise InputError(f"Cannot unpack {path}: {error}.") from None


def _only_member(content: bytes) -> bytes:
    archive = zipfile.ZipFile(io.BytesIO(content))
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise InputError(f"it holds {len(names)} files. Unzip it, and name the table")
    return archive.read(names[0])


def decode(path: Path, content: bytes, encoding: str | None) -> tuple[str, tuple[str, ...]]:
    """Text with `\\n` line ends, and a note if its encoding was assumed.

    Unless named, the encoding is a byte-order mark's, UTF-8 or Windows-1252.
    """
    used = None
    try:
        if encoding or content in (b"", codecs.BOM_UTF8):  # the library takes no text for a failure
            text = content.decode(encoding or "utf-8")
        else:
            found = UnicodeDammit(content, user_encodings=["utf-8", WESTERN])
            text, used = found.unicode_markup or "", found.original_encoding or "utf-8"
            if found.contains_replacement_characters or not used.startswith(("utf-", WESTERN)):
                raise UnicodeError
    except LookupError:
        raise InputError(f'No encoding named "{encoding}". Common ones: cp1252, utf-16, utf-8.') from None
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8 or Windows-1252'} text, Parquet or Excel. Save it as CSV in "
            "UTF-8, or name its encoding, such as --encoding shift_jis, cp1250 or utf-16-le."
        )
    text = text.removeprefix("\ufeff")
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    return text, (ASSUMED,) * (used == WESTERN)
