"""Bayes' rule for the rows of a source, a piece at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from empbayes._base.arrays import Array
from empbayes.kernels.base import Kernel
from empbayes.priors.base import DiscretePrior
from empbayes.priors.bayes import Bayes
from empbayes.streaming.arguments import has_rows
from empbayes.streaming.pieces import checked
from empbayes.streaming.source import Piece, Source


@dataclass(frozen=True)
class PiecewiseBayes:
    source: Source
    kernel: Kernel
    theta_shape: tuple[int, ...]
    device: str | torch.device
    threads: int | None

    def posterior_mean(self, prior: DiscretePrior) -> Array:
        return self._per_row(partial(Bayes.posterior_mean, prior=prior), self.theta_shape)

    def log_density(self, prior: DiscretePrior) -> Array:
        return self._per_row(partial(Bayes.log_density, prior=prior), ())

    def _per_row(self, figure: Callable[[Bayes], Array], shape: tuple[int, ...]) -> Array:
        work = partial(_of_piece, figure, self.kernel, self.device, self.threads)
        values: Array = self.source.per_row(work, shape)
        return values


def for_new_rows(source: Source, bayes: Callable[[Piece], Bayes]) -> PiecewiseBayes:
    """`bayes` is shown one row, to refuse rows of the wrong kind now and to say what their kernel is."""
    example = bayes(source.first(_first_row))
    return PiecewiseBayes(
        source, example.data.kernel, example.data.theta_shape, example.device, example.threads
    )


def _first_row(piece: Piece) -> Piece:
    def first(name: str, values: Any) -> Any:
        if isinstance(values, dict):
            return {column: part[:1] for column, part in values.items()}
        return values[:1] if has_rows(name, values) else values

    return {name: first(name, values) for name, values in piece.items()}


def _of_piece(
    figure: Callable[[Bayes], Array],
    kernel: Kernel,
    device: str | torch.device,
    threads: int | None,
    piece: Piece,
) -> Array:
    return figure(Bayes(checked(kernel, piece), device, threads))
