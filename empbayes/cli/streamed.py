"""`empbayes fit` on a Parquet file that is read a piece at a time, here or by a cluster's workers."""

import argparse
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from empbayes._base.arrays import Index
from empbayes._base.errors import InputError
from empbayes._base.extras import optional
from empbayes.cli import added, data
from empbayes.cli.groups import WHOLE, Groups
from empbayes.cli.long_flags import is_long
from empbayes.cli.output import Output
from empbayes.fitting.model import MixingModel
from empbayes.kernels.base import Kernel
from empbayes.streaming import source
from empbayes.streaming.source import Piece, Source, even_edges, numbered_from
from empbayes.tables import Table, parquet
from empbayes.tables.writing import EXCEL, Columns, write_pieces


def is_wanted(arguments: argparse.Namespace, model: MixingModel) -> bool:
    """Whether to stream: for a cluster always, and otherwise if the file is large and nothing prevents it."""
    needs = {
        "a Parquet file": parquet.is_plain_file(arguments.file) and arguments.sheet is None,
        'backend "newton" and objective "likelihood"': model.streams,
        "a fit without --formula or --unit": not is_long(arguments),
        "a fit without --by, --ratio, --missing or --footer": not (
            arguments.by or arguments.ratio or arguments.missing or arguments.footer
        ),
        "counts that are not truncated": not getattr(model.kernel, "truncated", False),
        "an --out other than a workbook": not (arguments.out and arguments.out.suffix.lower() in EXCEL),
    }
    unmet = [need for need, met in needs.items() if not met]
    if arguments.scheduler and unmet:
        raise InputError(f"--scheduler needs {unmet[0]}.")
    if arguments.scheduler or unmet:
        return not unmet
    return len(parquet.view(arguments.file)) * len(arguments.y) > source.MOST_LOADED


class StreamedFile(Output):
    """`given` describes the whole file, but holds the arrays of its first row only."""

    def __init__(self, arguments: argparse.Namespace, kernel: Kernel) -> None:
        whole = parquet.view(arguments.file)
        with parquet.naming_faults(arguments.file):
            if not (rows := len(whole)):
                raise InputError("The file has a header and no rows.")
            first = data.load(arguments, kernel, table=parquet.view(arguments.file, range(1)))
        self.given = replace(first, table=whole, rows=cast(Index, range(rows)))
        super().__init__(arguments, self.given, kernel, ["mean"])
        self._edges = even_edges(rows, len(arguments.y))
        # A worker has its own working folder.
        flags = argparse.Namespace(**vars(arguments) | {"file": arguments.file.absolute(), "run": None})
        self._read = partial(_read, flags, kernel)

    @contextmanager
    def rows(self) -> Iterator[Source]:
        if not (address := self._arguments.scheduler):
            yield Source(self._edges, self._read)
            return
        distributed = optional("distributed", "dask")
        from empbayes.streaming.cluster import DaskSource

        try:
            client = distributed.Client(address)
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach the scheduler {address}: {error}.") from None
        with client:
            yield DaskSource.reading(self._edges, self._read)

    def _out(self, groups: Groups, draft: Path) -> str:
        fit, names = groups.results[WHOLE].model, added.column_names(self._coordinates, ["mean"])

        def pieces() -> Iterator[tuple[Table, Columns]]:
            for start, stop in Source(self._edges, self._read).spans:
                with self.given.own_names(), numbered_from(start):
                    piece = {name: v for name, v in self._read(start, stop).items() if name != "weights"}
                    means = fit.posterior_mean(**piece).reshape(stop - start, -1)
                table = parquet.view(self._arguments.file, range(start, stop))
                yield table, dict(zip(names, means.T, strict=True))

        write_pieces(self.given.table, draft, names, pieces(), self.given.numbers.decimal_comma)
        return f", with {', '.join(names)} added"

    def _row_labels(self) -> Any:
        return None


def _read(arguments: argparse.Namespace, kernel: Kernel, start: int, stop: int) -> Piece:
    table = parquet.view(arguments.file, range(start, stop))
    with closing(table.database), parquet.naming_faults(arguments.file):
        return data.load(arguments, kernel, table=table).arrays
