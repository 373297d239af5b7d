"""Write a file all at once or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from empbayes._base.errors import InputError


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse now, before any long work, a path that must not or cannot be written."""
    try:
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise InputError(f"Cannot write {path}: it is the input file. Choose another name.")
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Name a file.")
        if not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}.")
        _scratch_beside(path).cleanup()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield the path of a draft, which replaces `path` if the block ends without an error."""
    path = Path(path)
    check_writable(path)
    try:
        with _scratch_beside(path) as folder:
            draft = Path(folder, path.name)
            yield draft
            if path.exists():
                shutil.copymode(path, draft)
            draft.replace(os.path.realpath(path))
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def _scratch_beside(path: Path) -> tempfile.TemporaryDirectory[str]:
    """A rename is atomic only within one file system."""
    return tempfile.TemporaryDirectory(prefix=".empbayes-", dir=Path(os.path.realpath(path)).parent)
