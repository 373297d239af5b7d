"""Find the header line and the delimiter, from the names that the user asked for."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from empbayes._base.errors import InputError, unknown
from empbayes.tables.table import plain

SEARCHED_LINES = 1000
COMMENTS = re.compile(r"(?:#.*+\n|\n)*+")
SEARCHED_COMMENTS = 200  # the last of those that open a file, since a header may be written as one


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    lines_above: int
    lines_through: int
    commented: bool
    quoted: bool = False

    @property
    def named(self) -> int:
        return sum(bool(name.strip()) for name in self.names)


def find_header(text: str, wanted: Sequence[str], delimiters: str) -> Header:
    """The first line that holds every wanted name. Titles above it and the delimiter then need no guess."""
    comments = COMMENTS.match(text)
    assert comments
    skipped = max(comments[0].count("\n") - SEARCHED_COMMENTS, 0)
    lines = [found[0] for found in islice(re.finditer(r".*\n|.+", text), skipped, skipped + SEARCHED_LINES)]
    candidates = [header for delimiter in delimiters for header in _candidates(lines, delimiter)]
    if not candidates:
        raise InputError("The file is empty. It needs a header line and at least one row.")
    # A title can mention a column, but seldom has as many cells as the rows do.
    shapes = Counter((header.delimiter, len(header.names)) for header in candidates)

    def lacking(header: Header) -> list[str]:
        names = set(map(plain, header.names))
        return [name for name in wanted if plain(name) not in names]

    def rank(header: Header) -> tuple[int, bool, bool, bool, int, int]:
        usual = shapes[header.delimiter, len(header.names)] > 1
        # Spaces split any title into words, so they come last, unless they find more of the names.
        spaced = header.delimiter == " "
        odd = header.commented or not usual
        return len(lacking(header)), spaced, header.named < 2, odd, header.lines_above, -header.named

    best = min(candidates, key=rank)
    if lacking(best):
        raise unknown("column", lacking(best)[0], filter(None, map(str.strip, best.names)), "Columns")
    return replace(best, lines_above=best.lines_above + skipped, lines_through=best.lines_through + skipped)


def _candidates(lines: list[str], delimiter: str) -> Iterator[Header]:
    for start in range(len(lines)):
        # One reader a line, so that a stray quote in a title cannot swallow the header.
        reader = csv.reader(lines[start : start + 10], delimiter=delimiter, skipinitialspace=True)
        try:
            names = next(reader)
        except csv.Error:
            continue
        if delimiter == " ":
            names = [name for name in names[names[:1] == ["#"] :] if name.strip()]
        header = Header(
            names,
            delimiter,
            start,
            start + reader.line_num,
            *(lines[start].startswith(mark) for mark in '#"'),
        )
        if header.named:
            yield header
