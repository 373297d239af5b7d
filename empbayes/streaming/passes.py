"""The passes over a source: the ordinary ones on each piece, added up by the pieces' weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes._base.errors import InputError
from empbayes.data.rows import Rows, joined
from empbayes.numerics import Slopes
from empbayes.priors import DiscretePrior
from empbayes.solver import Passes, Problem
from empbayes.solver.setup import Setup
from empbayes.streaming.source import Piece, Source


@dataclass(frozen=True, eq=False)
class Call:
    """A deferred call of `Passes` on each piece. It replaces per-row values, so that none are stored."""

    name: str
    arguments: tuple[Any, ...] | None = None  # None for a property

    def on(self, passes: Passes) -> Any:
        def value(argument: Any) -> Any:
            return argument.on(passes) if isinstance(argument, Call) else argument

        member = getattr(passes, self.name)
        if self.arguments is None:
            return member
        return member(*map(value, self.arguments))


class StreamedPasses:
    """`Passes`, with a `Call` for each `PerRow`. `admit` gives the indices by which a solver knows rows."""

    log_peak, zeros = Call("log_peak"), Call("zeros")

    def __init__(self, source: Source, setup: Setup, weight: float, admit: Callable[[Rows], Index]) -> None:
        self._source, self._setup, self._weight, self._admit = source, setup, weight, admit
        self._marginals: Callable[..., Call] = lru_cache(maxsize=8)(_log_marginal)
        self._kept_means = lru_cache(maxsize=8)(partial(self._means, "mean"))

    def over_pieces(self, work: Callable[[Problem], Any], combine: Callable[[list[Any]], Any]) -> Any:
        return self._source.total(partial(_on_piece, self._setup, work), combine)

    def _means(self, name: str, *arguments: Any) -> list[Array]:
        sums = self.over_pieces(partial(_sums, Call(name, arguments)), _added)
        return [total / self._weight for total in sums]

    def log_marginal(self, prior: DiscretePrior) -> Call:
        return self._marginals(prior)

    def each(self, function: Callable[..., Tensor], *per_row: Call) -> Call:
        return Call("each", (function, *per_row))

    def mean(self, per_row: Call) -> float:
        return float(self._kept_means(per_row)[0])

    def heights(self, points: Array, log_divisor: Call) -> Array:
        return self._means("heights", points, log_divisor)[0]

    def slopes(self, points: Array, log_divisor: Call, exact: bool = True) -> Slopes:
        value, gradient, hessian, precision = self._means("slopes", points, log_divisor, exact)
        return Slopes(value, gradient, hessian, precision / value[:, None, None])

    def gram(self, points: Array, directions: Array, log_divisor: Call) -> tuple[Array, Array]:
        heights, gram = self._means("gram", points, directions, log_divisor)
        return heights, gram

    def largest(self, per_row: Call, count: int) -> tuple[Index, Array]:
        if count < 1:
            return np.empty(0, np.intp), np.empty(0)
        work = partial(_largest, Call("largest", (per_row, count)))
        rows, scores = self.over_pieces(work, partial(_best, count))
        index = self._admit(rows)
        return index, scores[: len(index)] / self._weight

    def local_maxima(self, atoms: int, least: float, log_divisor: Call) -> None:
        """Return None, since no one piece can list the local maxima of the sum over all pieces."""

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise InputError("This backend or objective needs a value for each row in memory. Use the defaults.")

    matrices = gather = _refuse


def _log_marginal(prior: DiscretePrior) -> Call:
    return Call("log_marginal", (DiscretePrior.on(prior.points, prior.weights),))


def _on_piece(setup: Setup, work: Callable[[Problem], Any], piece: Piece) -> Any:
    data = setup.check(piece)
    if not data.fitted.any():
        return None
    with setup.problem(data) as problem:
        return work(problem)


def _sums(call: Call, problem: Problem) -> list[Array]:
    means = call.on(problem.passes)
    if isinstance(means, Slopes):  # its metric is a ratio of two means
        means = means._replace(metric=means.metric * means.value[:, None, None])
    return [problem.rows.weights.sum() * mean for mean in (means if isinstance(means, tuple) else [means])]


def _added(parts: list[list[Array]]) -> list[Array]:
    return [sum(rest, first) for first, *rest in zip(*parts, strict=True)]


def _largest(call: Call, problem: Problem) -> tuple[Rows, Array]:
    index, scores = call.on(problem.passes)
    return problem.rows.take(index), scores * problem.rows.weights.sum()


def _best(count: int, parts: list[tuple[Rows, Array]]) -> tuple[Rows, Array]:
    scores = np.concatenate([part[1] for part in parts])
    top = np.argsort(-scores)[:count]
    return joined([part[0] for part in parts]).take(top), scores[top]
