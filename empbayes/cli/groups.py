"""`--by`: do the same work on each group of rows, and keep what succeeds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from empbayes._base.errors import ConvergenceError, InputError

if TYPE_CHECKING:
    from empbayes._base.arrays import Array, Index
    from empbayes.cli.data import Data

WHOLE = ""  # the label of a table that is not split
BLANK, JOIN = "(blank)", " / "


class GroupsFailed(Exception):
    """Some groups have no result. The others' were delivered."""


@dataclass(frozen=True)
class Result:
    model: Any
    figures: Mapping[str, Array]
    summary: str | dict[str, Any]  # as it is printed: text, or data for --json


@dataclass(frozen=True)
class Groups:
    """By label, in order of first appearance."""

    rows: dict[str, Index]
    results: dict[str, Result] = field(default_factory=dict)
    failures: dict[str, InputError | ConvergenceError] = field(default_factory=dict)


def each_group(given: Data, by: Sequence[str] | None, work: Callable[[Data, str], Result]) -> Groups:
    groups = Groups(split(given, by))
    for label, rows in groups.rows.items():
        part = given.part(rows) if by else given
        try:
            with part.own_names():
                groups.results[label] = work(part, label)
        except (InputError, ConvergenceError) as error:
            groups.failures[label] = error
    if not groups.results:
        label, first = next(iter(groups.failures.items()))
        if by:
            first.args = (f'No group succeeded. The first, "{label}": {first}',)
        raise first
    return groups


def split(given: Data, by: Sequence[str] | None) -> dict[str, Index]:
    import numpy as np

    from empbayes.tables import read_labels

    if not by:
        return {WHOLE: given.rows}
    table = given.table
    members: dict[tuple[str, ...], list[int]] = {}
    for row, key in enumerate(zip(*(read_labels(table, table.position(name)) for name in by), strict=True)):
        members.setdefault(key, []).append(row)
    groups = {JOIN.join(cell or BLANK for cell in key): np.array(rows) for key, rows in members.items()}
    if len(groups) < len(members):
        raise InputError(
            f'Two groups of --by would share a label. Remove "{JOIN}" and "{BLANK}" from the cells.'
        )
    return groups
