"""A problem whose passes run over a source, while only a coreset of its rows is in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from empbayes._base.arrays import Index
from empbayes._base.errors import InputError, RowError
from empbayes.data.rows import Rows, joined
from empbayes.kernels.evaluator import KernelFault
from empbayes.solver import Problem
from empbayes.solver.setup import Setup
from empbayes.streaming.coreset import distinct
from empbayes.streaming.first_pass import FirstPass
from empbayes.streaming.passes import StreamedPasses
from empbayes.streaming.source import Piece, Source

EXTRA_STARTS = 6000  # slots for the worst-fitted rows; a full search asks for this many


class StreamedProblem(Problem):
    """`rows` holds the coreset, and then slots for extra starts: true rows that a search has asked for."""

    passes: StreamedPasses

    def __init__(self, source: Source, setup: Setup, first_pass: FirstPass) -> None:
        assert first_pass.coreset is not None
        kernel, objective, box, device = first_pass.kernel, setup.objective, first_pass.box, setup.device
        rng = np.random.default_rng(setup.seed)
        near = Problem(kernel, objective, distinct(first_pass.coreset.rows), box, device, rng)
        slots = near.rows.take(np.arange(min(EXTRA_STARTS, first_pass.rows)) % len(near.rows))
        slots = replace(slots, weights=np.full(len(slots), first_pass.lightest / len(slots)))
        super().__init__(kernel, objective, joined([near.rows, slots]), box, device, rng)
        self._first_start, self.count = len(near.rows), first_pass.rows
        self.passes = StreamedPasses(source, setup, first_pass.weight, self._admit)
        self.binned = self.on(near.binned.rows)
        # A sample that was drawn before any prior was known lacks the rows that light atoms rest on.
        self.has_sketch = not first_pass.coreset.is_sample

    def binned_apart(self, singles: Callable[[], Index]) -> Problem:
        return self.binned

    def _admit(self, starts: Rows) -> Index:
        """Overwrite the slots with new starts, in place, since a caller may already hold `centres`."""
        index = np.arange(self._first_start, len(self.rows))[: len(starts)]
        starts, rows = starts.take(slice(len(index))), self.rows
        pairs = [(rows.y, starts.y), (rows.centres, starts.centres), (rows.widths, starts.widths)]
        pairs += [(rows.columns[name], new) for name, new in starts.columns.items() if name in rows.columns]
        pairs += [(self.centres, self.geometry.confine(starts, starts.centres, self.bounds))]
        for values, new in pairs:
            if len(values) == len(rows):
                values[index] = new
        return index


@contextmanager
def naming_rows(source: Source, setup: Setup) -> Iterator[None]:
    """If the kernel fails on a row of the coreset, find that row in the source and report its number."""
    try:
        yield
    except KernelFault as fault:
        source.total(partial(_look, setup, fault.row, fault.fault, fault.advice), lambda _: None)
        raise InputError(str(fault)) from None


def _look(setup: Setup, row: Rows, fault: str, advice: str, piece: Piece) -> None:
    try:
        with setup.check(piece).naming_rows():
            raise KernelFault(row, fault, advice)
    except RowError:
        raise
    except InputError:
        return
