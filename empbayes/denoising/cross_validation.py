"""Choose among ways to learn a prior by the likelihood of rows that each has not seen.

It is five-fold cross-validation that stops early: after each fold, a candidate that can no longer beat the
leader by enough to matter drops out.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from empbayes._base.arrays import Array, Index

FOLDS = 5
FEWEST_ROWS = 10  # with fewer, a fold would hold under two rows, so the simplest candidate is taken
ENOUGH_SCORED = 600  # held-out rows; priors that so many cannot tell apart differ little in squared error
SURE = 2.5  # a candidate is dropped when it trails the leader by this many standard errors
NEGLIGIBLE = 0.005  # nats a row; a more complex candidate stays only while it might gain this much

# Maps training rows and test rows to the test rows' log-densities, or to None if it does not apply.
type Candidate = Callable[[Index, Index], Array | None]


class Score(NamedTuple):
    """Mean held-out log-likelihood less the winner's on the same `rows`, and its standard error."""

    name: str
    difference: float
    error: float
    rows: int


def cross_validate(
    candidates: Mapping[str, Candidate],
    weights: Array,
    rng: np.random.Generator,
    most_rows: int = 5000,
    enough_rows: int = 5000,
    order: Index | None = None,
) -> tuple[Score, ...]:
    """Return the scores, winner first. List the simplest candidate first: it wins ties, and must apply.

    At most `most_rows` take part, and no fold starts once `enough_rows` have been scored. The rows are
    dealt to the folds at random, or in this `order`.
    """
    if len(weights) < FEWEST_ROWS or len(candidates) == 1:
        return (Score(next(iter(candidates)), 0.0, 0.0, 0),)
    rows = (rng.permutation(len(weights)) if order is None else order)[:most_rows]
    folds = [rows[start::FOLDS] for start in range(FOLDS)]
    table = _Table(weights[np.concatenate(folds)])
    running = list(candidates)
    for index, test in enumerate(folds):
        train = np.concatenate(folds[:index] + folds[index + 1 :])
        found = {name: candidates[name](train, test) for name in running}
        if index == 0:
            running = [name for name in running if found[name] is not None]
        available = [values for values in found.values() if values is not None]
        for name in running:
            # A candidate that does not apply on this fold gets the scores of the simplest that does.
            values = found[name] if found[name] is not None or not available else available[0]
            table.add(name, np.zeros(len(test)) if values is None else values)
        leader = table.leader(running)
        running = [name for name in running if name == leader or table.may_win(name, leader, running)]
        if len(running) == 1 or len(table.values[leader]) >= enough_rows:
            break
    others = [table.score(name, leader) for name in table.values if name != leader]
    return table.score(leader, leader), *sorted(others, key=lambda score: -score.difference)


class _Table:
    """Each candidate's held-out log-densities so far."""

    def __init__(self, weights: Array) -> None:
        self.weights = weights
        self.values: dict[str, Array] = {}

    def add(self, name: str, values: Array) -> None:
        self.values[name] = np.append(self.values.get(name, []), values)

    def score(self, name: str, against: str) -> Score:
        count = min(len(self.values[name]), len(self.values[against]))
        gains, weights = self.values[name][:count] - self.values[against][:count], self.weights[:count]
        mean = np.average(gains, weights=weights)
        error = np.linalg.norm(weights * (gains - mean)) / weights.sum()
        return Score(name, float(mean), float(error), count)

    def leader(self, running: list[str]) -> str:
        """The simplest candidate that is within one standard error of the best."""
        best = max(running, key=lambda name: self.score(name, running[0]).difference)
        scores = (self.score(name, best) for name in running)
        return next(score.name for score in scores if score.difference >= -score.error)

    def may_win(self, name: str, leader: str, running: list[str]) -> bool:
        score, simpler = self.score(name, leader), running.index(name) < running.index(leader)
        # With few rows the standard error is itself uncertain, so the margin is widened.
        return score.difference + SURE * (1 + 10 / score.rows) * score.error > (0 if simpler else NEGLIGIBLE)
