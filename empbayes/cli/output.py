"""What a command delivers: its files, all or none, and then its summary."""

import argparse
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from empbayes._base.errors import InputError
from empbayes._base.files import check_writable, replacing
from empbayes.cli import added, remembered, reported
from empbayes.cli.groups import WHOLE, Groups, GroupsFailed
from empbayes.cli.interrupts import removed_if_stopped
from empbayes.cli.messages import note, one_line

if TYPE_CHECKING:
    from empbayes.cli.data import Data
    from empbayes.kernels.base import Kernel

FILES = ("out", "save", "plot", "report")
FAILURES_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser, columns: str, keys: str, learns: bool = True) -> None:
    group = parser.add_argument_group("output")
    group.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help=f"the rows with {columns} added: .csv, .tsv, .parquet or .xlsx",
    )
    if learns:
        group.add_argument("--save", type=Path, metavar="FILE", help="the model, for empbayes apply")
        group.add_argument("--plot", type=Path, metavar="FILE", help="a picture: .png, .svg or .pdf")
        group.add_argument("--report", type=Path, metavar="FILE", help="one self-contained HTML page")
        group.add_argument(
            "--label", metavar="COL", help="rows' names there (default: the first text column)"
        )
    group.add_argument("--json", action="store_true", help=f"print {keys} as JSON")


def check_paths(arguments: argparse.Namespace, other_input: Path | None = None) -> None:
    """Refuse a bad path before anything is read."""
    source = Path("/dev/stdin") if str(arguments.file) == "-" else arguments.file
    taken: dict[str, str] = {}
    for flag, path in _paths(arguments).items():
        if str(path) == "-":
            raise InputError(f"--{flag} needs a file's name.")
        check_writable(path, [source, *filter(None, [other_input])])
        # Some file systems ignore case.
        if (earlier := taken.setdefault(os.path.realpath(path).casefold(), flag)) != flag:
            raise InputError(f"--{earlier} and --{flag} both name {path}. Give each its own file.")
        if flag == "plot":
            from empbayes.plots import check_path

            check_path(path)


def _paths(arguments: argparse.Namespace) -> dict[str, Path]:
    return {flag: path for flag in FILES if (path := getattr(arguments, flag, None))}


def _terms(result: Any) -> list[str]:
    """A formula's random terms, which are theta's coordinates."""
    return list(getattr(result, "learned", result).unit_model.theta_names)


class Output:
    """Made before the long work, so that a table which cannot take `figures` is refused early."""

    def __init__(
        self, arguments: argparse.Namespace, given: Data, kernel: Kernel, figures: list[str]
    ) -> None:
        from empbayes.cli.unit_rows import UnitRows
        from empbayes.tables import check_output

        self._arguments, self._given = arguments, given
        self._coordinates = (
            added.coordinate_names(kernel, arguments.y, given.arrays["y"]) if arguments.y else []
        )
        self._units = UnitRows(given, arguments.by) if given.long else None
        if getattr(arguments, "label", None):
            given.table.position(arguments.label)
        if arguments.out and self._units:
            self._units.check(arguments.out)
        elif arguments.out:
            check_output(given.table, arguments.out, added.column_names(self._coordinates, figures))

    def deliver(self, groups: Groups) -> None:
        wrote = self._write(groups)
        if above := self._given.table.lines_above:
            note(f"skipped what is above the header on line {above + 1}.")
        for line in self._given.table.notes:
            note(line)
        if any(re.search("suppress|too few", word, re.IGNORECASE) for word in self._arguments.missing):
            note("suppressed counts are usually the small ones, so the prior may come out too high.")
        if self._arguments.ratio:
            note(reported.LOGARITHMS)
        if self._arguments.json:
            print(json.dumps(self._as_data(groups)))
        else:
            print("\n".join(filter(None, [self._as_text(groups), *wrote])))
        for label, error in list(groups.failures.items())[:FAILURES_SHOWN]:
            note(f'group "{label}": {error}')
        if groups.failures:
            raise GroupsFailed(
                f"{len(groups.failures):,} of {len(groups.rows):,} groups failed. Their rows have no figures."
            )

    def _as_text(self, groups: Groups) -> str:
        if not self._arguments.by:
            return str(groups.results[WHOLE].summary)
        by = " / ".join(self._arguments.by)
        return "\n".join(f"{by}: {one_line(label)}\n{own.summary}\n" for label, own in groups.results.items())

    def _as_data(self, groups: Groups) -> dict[str, Any]:
        summaries = {
            label: {"rows": len(groups.rows[label]), **own.summary}
            for label, own in groups.results.items()
            if isinstance(own.summary, dict)
        }
        if not self._arguments.by:
            return summaries[WHOLE]
        failed = {label: str(error) for label, error in groups.failures.items()}
        return {"rows": len(self._given.rows), "groups": summaries, "failed": failed}

    def _write(self, groups: Groups) -> list[str]:
        """Each file is drafted, and none takes its name until all are complete."""
        writers: dict[str, Callable[[Groups, Path], str | None]]
        writers = {"out": self._out, "save": self._save, "plot": self._plot, "report": self._report}
        lines = []
        with ExitStack() as watched, ExitStack() as drafts:
            for flag, path in _paths(self._arguments).items():
                draft = drafts.enter_context(replacing(path))
                watched.enter_context(removed_if_stopped(draft.parent))
                try:
                    lines.append(f"Wrote {path}{writers[flag](groups, draft) or ''}.")
                except InputError as error:
                    raise InputError(str(error).replace(str(draft), str(path))) from None
        return lines

    def _out(self, groups: Groups, draft: Path) -> str:
        from empbayes.tables import write_table

        if self._units:
            names = {label: self._coordinates or _terms(own.model) for label, own in groups.results.items()}
            return self._units.write(groups, names, draft)
        given = self._given
        shown = reported.as_ratios if self._arguments.ratio else dict
        parts = [(groups.rows[label], shown(own.figures)) for label, own in groups.results.items()]
        columns = added.columns(self._coordinates, parts, len(given.rows))
        write_table(given.table, draft, columns, given.numbers.decimal_comma, given.numbers.columns)
        return f", with {', '.join(columns)} added"

    def _save(self, groups: Groups, draft: Path) -> None:
        from empbayes.saving import save

        save(self._models(groups), draft, remembered.notes(self._arguments, self._given))

    def _plot(self, groups: Groups, draft: Path) -> None:
        from empbayes.plots import save_plot

        save_plot(self._models(groups), draft, names=self._coordinates or None)

    def _report(self, groups: Groups, draft: Path) -> None:
        from empbayes.plots.report import write_report

        file, labels = self._arguments.file, self._row_labels()
        if labels is not None:
            rows = self._units.firsts if self._units else groups.rows
            labels = self._whole_or_each({label: labels[rows[label]].tolist() for label in groups.results})
        title = None if str(file) == "-" else file.name
        write_report(
            self._models(groups), draft, title=title, names=self._coordinates or None, row_labels=labels
        )

    def _row_labels(self) -> Any:
        from empbayes.tables import holds_numbers, read_labels

        table = self._given.table
        if self._arguments.label:
            return read_labels(table, table.position(self._arguments.label))
        if self._units:
            return None
        used = set(map(table.position, [*(self._arguments.by or []), *self._given.numbers.columns]))
        for position in range(len(table.names)):
            if position not in used and not holds_numbers(table, position):
                labels = read_labels(table, position)
                if any(labels):
                    return labels
        return None

    def _models(self, groups: Groups) -> Any:
        return self._whole_or_each({label: own.model for label, own in groups.results.items()})

    def _whole_or_each(self, by_label: Mapping[str, Any]) -> Any:
        return by_label if self._arguments.by else by_label[WHOLE]
