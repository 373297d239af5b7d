"""A normal regression whose coefficients are shrunk by empirical Bayes, with groups as random effects.

The numeric columns are one part and each grouping another. The parts take turns on what the others leave, by
Gaussian belief propagation, so a sweep is linear in rows and levels. What each part tells a row is what it
learned from the other rows, so the leave-one-out fit comes free.
"""

import numpy as np

from empbayes._base.arrays import Array, Index
from empbayes.priors.terms import NOISE, Design, Terms
from empbayes.priors.trend import Regression


class Sweeps:
    """A term is kept while it gains `toll` nats of evidence; with `forced`, the noise level's line always."""

    def __init__(self, terms: Terms, design: Design, weights: Array, toll: float, forced: bool) -> None:
        self._terms, self._design, self._weights = terms, design, weights
        # The more terms there are to try, the likelier one is to look good by chance.
        self._toll, self._forced = toll + np.log(max(len(terms.curves) + len(terms.groups), 1)), forced
        self._sizes = np.zeros(len(terms.blocks))
        self._others = np.zeros((2, 1 + len(design.codes), len(weights)))  # each part's mean and variance
        self._lost = np.zeros(len(terms.curves))

    @property
    def left_out(self) -> tuple[Array, Array]:
        """Each row's mean and its variance, as learned without that row."""
        mean, variance = self._others.sum(axis=1)
        return mean, variance + self._design.gaps @ self._lost

    def sweep(self, y: Array, variance: Array) -> Regression:
        variance = variance + self._design.gaps @ self._lost
        columns, coefficients, cov = self._numbers(*self._left_for(0, y, variance))
        uses = [block.name for block, size in zip(self._terms.blocks, self._sizes, strict=True) if size]
        groups, effects = self._terms.groups, {}
        # Coarse groups first, so that finer ones within them get only what is left.
        for index in sorted(range(len(groups)), key=lambda index: len(groups[index].labels)):
            effects[index] = self._group(index, *self._left_for(1 + index, y, variance))
            uses += [groups[index].name] * bool(effects[index][1, -1])
        for curve in range(len(self._lost)):
            own = np.isin(columns, self._terms.span(curve))
            part = self._design.matrix[:, columns[own]][~self._design.gaps[:, curve]] @ coefficients[own]
            self._lost[curve] = part.var() if len(part) else 0
        ordered = tuple(effects[index] for index in range(len(groups)))
        return Regression(columns, coefficients, cov, ordered, self._lost.copy(), tuple(dict.fromkeys(uses)))

    def _left_for(self, part: int, y: Array, variance: Array) -> tuple[Array, Array]:
        mean, unsure = np.delete(self._others, part, axis=1).sum(axis=1)
        return y - mean, variance + unsure

    def _leave_out(self, part: int, y: Array, variance: Array, mean: Array, unsure: Array) -> None:
        # A weight of 3 is three rows, of which the other two stay in.
        leverage = np.minimum(np.minimum(self._weights, 1) * unsure / variance, 1 - 1e-9)
        self._others[:, part] = (mean - leverage * y) / (1 - leverage), unsure / (1 - leverage)

    def _numbers(self, y: Array, variance: Array) -> tuple[Index, Array, Array]:
        matrix, blocks = self._design.matrix, self._terms.blocks
        weighted = matrix.T * (self._weights / variance)
        gram, score = weighted @ matrix, weighted @ y

        def kept() -> tuple[Index, Array]:
            prior = np.zeros(len(gram))
            for index in np.flatnonzero(self._sizes):
                prior[blocks[index].columns] += self._sizes[index]
            prior[0] = np.inf
            columns = np.flatnonzero(prior)
            precision = gram[np.ix_(columns, columns)] * (1 + 1e-10 * np.eye(len(columns)))
            return columns, np.asarray(np.linalg.inv(precision + np.diag(1 / prior[columns])), np.float64)

        columns, cov = kept()
        for index, block in enumerate(blocks if self._toll < np.inf else []):
            if not gram[block.columns, block.columns].any():
                continue
            if self._sizes[index]:
                self._sizes[index] = 0
                columns, cov = kept()
            cross = gram[np.ix_(block.columns, columns)]
            own = gram[np.ix_(block.columns, block.columns)]
            values, vectors = np.linalg.eigh(own - cross @ cov @ cross.T)
            scores = (score[block.columns] - cross @ cov @ score[columns]) @ vectors
            real = values > 1e-8 * own.trace()
            self._sizes[index] = _best_variance(values[real], scores[real], self._toll)
            if self._forced and block.straight and block.name == NOISE and real.any():
                self._sizes[index] = max(self._sizes[index], 3 / values[0])
            if self._sizes[index]:
                columns, cov = kept()
        x, coefficients = matrix[:, columns], cov @ score[columns]
        self._leave_out(0, y, variance, x @ coefficients, ((x @ cov) * x).sum(axis=1))
        return columns, coefficients, cov

    def _group(self, index: int, y: Array, variance: Array) -> Array:
        codes, count = self._design.codes[index], len(self._terms.groups[index].labels) + 1
        precision = self._weights / variance
        information, scores = (
            np.bincount(codes, part, count).astype(np.float64) for part in (precision, precision * y)
        )
        seen = information > 0
        size = _best_variance(information[seen], scores[seen], self._toll)
        unsure = size / (1 + size * information)
        unsure[~seen] *= 1 + 2 / seen.sum()  # few levels tell little of where the next will lie
        self._leave_out(1 + index, y, variance, (unsure * scores)[codes], unsure[codes])
        return np.stack([unsure * scores, unsure])


def _best_variance(information: Array, scores: Array, toll: float) -> float:
    """The likeliest common variance of independent coefficients, or zero if it gains less than `toll`."""
    if not len(scores) or toll == np.inf or not (scores**2 > information).any():
        return 0.0
    most = ((scores / information) ** 2)[scores**2 > information].max()
    sizes = np.geomspace(0.01 / information.sum(), most, 24)
    for _ in range(2):
        spread = 1 + sizes[:, None] * information
        gains = 0.5 * (sizes[:, None] * scores**2 / spread - np.log(spread)).sum(axis=1)
        best, step = sizes[gains.argmax()], sizes[1] / sizes[0]
        sizes = best * step ** np.linspace(-1, 1, 17)
    return float(best) if gains.max() > toll else 0.0
