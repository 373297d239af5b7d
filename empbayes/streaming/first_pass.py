"""The first pass: check every row, count them, and build their coreset."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from empbayes.kernels import Kernel
from empbayes.kernels.dataset import Layout, check_coordinates, check_total_weight, nothing_left
from empbayes.numerics import Box
from empbayes.solver.setup import Setup
from empbayes.streaming.coreset import Coreset, coreset_of, merged
from empbayes.streaming.source import Piece, Source


@dataclass(frozen=True)
class FirstPass:
    kernel: Kernel
    theta_shape: tuple[int, ...]
    layout: Layout
    box: Box
    left_out: dict[str, int]
    rows: int = 0  # this and the next three fields describe the fitted rows
    weight: float = 0.0
    lightest: float = float("inf")
    coreset: Coreset | None = None

    @staticmethod
    def take(source: Source, setup: Setup) -> FirstPass:
        first_pass: FirstPass = source.total(partial(_of_piece, setup), partial(_merged, setup.seed))
        if first_pass.coreset is None:
            raise nothing_left(first_pass.left_out)
        check_total_weight(first_pass.weight)
        check_coordinates(first_pass.kernel, first_pass.coreset.rows)
        return first_pass


def _of_piece(setup: Setup, piece: Piece) -> FirstPass:
    data = setup.check(piece)
    first_pass = FirstPass(data.kernel, data.theta_shape, data.layout, setup.box(data), data.left_out())
    if not data.fitted.any():
        return first_pass
    with setup.problem(data) as problem:
        weights, rows = problem.rows.weights, coreset_of(data.kernel, problem.rows, setup.seed)
    count = int(data.fitted.sum())
    return replace(first_pass, rows=count, weight=float(weights.sum()), lightest=weights.min(), coreset=rows)


def _merged(seed: int, parts: list[FirstPass]) -> FirstPass:
    left_out: Counter[str] = Counter()
    for part in parts:
        left_out.update(part.left_out)
    rows = [part.coreset for part in parts if part.coreset is not None]
    return replace(
        parts[0],
        left_out=dict(left_out),
        rows=sum(part.rows for part in parts),
        weight=sum(part.weight for part in parts),
        lightest=min(part.lightest for part in parts),
        coreset=merged(parts[0].kernel, rows, seed) if rows else None,
    )
