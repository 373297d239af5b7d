"""The first pass: check every row, count them, and build their stand-in."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

from empbayes.kernels.base import Kernel
from empbayes.kernels.dataset import Layout, check_coordinates, check_total_weight, nothing_left
from empbayes.numerics.box import Box
from empbayes.solver.setup import Setup
from empbayes.streaming.coreset import StandIn, merged, shrunk
from empbayes.streaming.source import Piece, Source


@dataclass(frozen=True)
class Census:
    kernel: Kernel
    theta_shape: tuple[int, ...]
    layout: Layout
    box: Box
    left_out: dict[str, int]
    rows: int = 0  # these four are of the fitted rows
    weight: float = 0.0
    lightest: float = float("inf")
    stand_in: StandIn | None = None

    @staticmethod
    def take(source: Source, setup: Setup) -> Census:
        census: Census = source.total(partial(_of_piece, setup), partial(_merged, setup.seed))
        if census.stand_in is None:
            raise nothing_left(census.left_out)
        check_total_weight(census.weight)
        check_coordinates(census.kernel, census.stand_in.rows)
        return census


def _of_piece(setup: Setup, piece: Piece) -> Census:
    data = setup.check(piece)
    census = Census(data.kernel, data.theta_shape, data.layout, setup.box(data), data.left_out())
    if not data.fitted.any():
        return census
    with setup.problem(data) as problem:
        weights, rows = problem.rows.weights, shrunk(data.kernel, problem.rows, setup.seed)
    count = int(data.fitted.sum())
    return replace(census, rows=count, weight=float(weights.sum()), lightest=weights.min(), stand_in=rows)


def _merged(seed: int, parts: list[Census]) -> Census:
    left_out: Counter[str] = Counter()
    for part in parts:
        left_out.update(part.left_out)
    rows = [part.stand_in for part in parts if part.stand_in is not None]
    return replace(
        parts[0],
        left_out=dict(left_out),
        rows=sum(part.rows for part in parts),
        weight=sum(part.weight for part in parts),
        lightest=min(part.lightest for part in parts),
        stand_in=merged(parts[0].kernel, rows, seed) if rows else None,
    )
