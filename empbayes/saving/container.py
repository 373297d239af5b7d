"""The bytes of a saved file: a line each for the version, a checksum and a JSON document, then numbers.

Nothing is compressed, so nothing unpacks to more than the file's own size.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError

VERSION = 5
MAX_BYTES = 1 << 30
MAX_DOCUMENT_BYTES = 1 << 26  # lower, since parsed JSON takes many times its size
NUMBER = "<f8"
OPENING = re.compile(rb"empbayes model ([1-9][0-9]{0,8})(\r?)\n")


def write(path: Path, document: Any, arrays: Sequence[Array]) -> None:
    text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode() + b"\n"
    _check_size(len(text), MAX_DOCUMENT_BYTES, "This model cannot be saved: its description")
    _check_size(len(text) + sum(each.nbytes for each in arrays), MAX_BYTES, "This model cannot be saved: it")
    body = b"".join([text, *(each.astype(NUMBER, copy=False).tobytes() for each in arrays)])
    with path.open("wb") as file:
        file.writelines([f"empbayes model {VERSION}\n".encode(), _checksum(body), body])


def read(path: Path) -> tuple[int, Any, memoryview]:
    """The format's version, the document, and the bytes of the numbers."""
    try:
        if path.exists() and not path.is_file():
            raise InputError("it is a folder or a device. Name a file.")
        with path.open("rb") as file:
            version = _version(file.readline(64))
            size = path.stat().st_size
            _check_size(size, MAX_BYTES, "it")
            checksum, body = file.readline(65), file.read(size)
    except OSError as error:
        raise InputError(f"{error.strerror or error}.") from None
    if checksum != _checksum(body):
        raise InputError("it is cut short or altered, as its checksum shows. Copy or save it again.")
    end = body.find(b"\n") + 1
    _check_size(end, MAX_DOCUMENT_BYTES, "its description")
    try:
        return version, json.loads(body[:end].decode()), memoryview(body)[end:]
    except ValueError, RecursionError:
        raise InputError("its description is not valid JSON.") from None


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest().encode() + b"\n"


def _version(line: bytes) -> int:
    found = OPENING.fullmatch(line)
    if found is None:
        raise InputError("it is not a model saved by empbayes, or its start is damaged.")
    if found[2]:
        raise InputError("its line endings were changed. Copy it again as a binary file, not as text.")
    if int(found[1]) > VERSION:
        raise InputError(
            f"it has format version {int(found[1])}, and this release reads up to {VERSION}. "
            "Get a newer one: in your clone of empbayes, run git pull and then pip install ."
        )
    return int(found[1])


def _check_size(size: int, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(f"{what} takes {size:,} bytes, over the limit of {limit:,}.")
