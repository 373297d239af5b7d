"""A normal regression whose coefficients are shrunk by empirical Bayes, with groups as random effects.

The numeric columns are one part and each grouping another. The parts take turns on what the others leave, by
Gaussian belief propagation, so a sweep is linear in rows and levels. What each part tells a row is what it
learned from the other rows, so the leave-one-out fit comes free.
"""

import copy

import numpy as np

from empbayes._base.arrays import Array, Index, Mask
from empbayes.priors.terms import NOISE, Block, Design, Terms
from empbayes.priors.trend import Regression

STEP_TOLL = 6.0  # further nats that a step must gain, as its place was searched for
STEP_ROWS, MOST_STEPS = 10, 6  # the fewest rows on each side of a step, and the most steps in one curve


class Sweeps:
    """A term is kept while it gains `toll` nats of evidence; with `forced`, the noise level's line always.

    `own` is the weight that is taken out to leave a row out: its own, or that of all its near copies.
    """

    def __init__(
        self, terms: Terms, design: Design, weights: Array, own: Array, toll: float, forced: bool = False
    ) -> None:
        self.terms, self._design, self._weights, self._own = terms, design, weights, own
        # The more terms there are to try, the likelier one is to look good by chance.
        self._toll, self._forced = toll + np.log(max(len(terms.curves) + len(terms.groups), 1)), forced
        self._sizes = np.zeros(len(terms.blocks))
        self._steps: dict[tuple[int, float], float] = {}  # the prior variance at each curve and cut
        self._others = np.zeros((2, 1 + len(design.codes), len(weights)))  # each part's mean and variance
        self._lost = np.zeros(len(terms.curves))
        self._orders: dict[int, Index] = {}  # each curve's rows, from the largest value down

    def copy(self) -> Sweeps:
        """One that later sweeps of this one leave as it is."""
        other = copy.copy(self)
        other._others, other._lost = self._others.copy(), self._lost.copy()
        return other

    @property
    def left_out(self) -> tuple[Array, Array]:
        """Each row's mean and its variance, as learned without that row."""
        mean, variance = self._others.sum(axis=1)
        return mean, variance + self._design.gaps @ self._lost

    def sweep(self, y: Array, variance: Array) -> Regression:
        design, curves, groups = self._design, self.terms.curves, self.terms.groups
        variance = variance + design.gaps @ self._lost
        columns, coefficients, cov = self._numbers(*self._left_for(0, y, variance))
        uses = [block.name for block, size in zip(self.terms.blocks, self._sizes, strict=True) if size]
        uses, effects = uses + [curves[curve].name for curve, _ in self._steps], {}
        # Coarse groups first, so that finer ones within them get only what is left.
        for index in sorted(range(len(groups)), key=lambda index: len(groups[index].labels)):
            effects[index] = self._group(index, *self._left_for(1 + index, y, variance))
            uses += [groups[index].name] * bool(effects[index][1, -1])
        for curve in range(len(curves)):
            own = self._of_curve(curve, columns)
            part = (self._chosen(columns, own) @ coefficients[own])[~design.gaps[:, curve]]
            self._lost[curve] = part.var() if len(part) else 0
        ordered = tuple(effects[index] for index in range(len(groups)))
        return Regression(
            columns, coefficients, cov, ordered, self._lost.copy(), tuple(dict.fromkeys(uses)), self._cuts
        )

    @property
    def _cuts(self) -> Array:
        return np.array(list(self._steps), float).reshape(-1, 2)

    def _of_curve(self, curve: int, columns: Index) -> Mask:
        """Which of the coefficients, those of `columns` and then those of the steps, belong to a curve."""
        span = np.append(self.terms.span(curve), self.terms.logarithm(curve))
        return np.append(np.isin(columns, span), self._cuts[:, 0] == curve)

    def _chosen(self, columns: Index, wanted: Mask) -> Array:
        design, plain = self._design, len(columns)
        return np.hstack(
            [design.matrix[:, columns[wanted[:plain]]], design.steps(self._cuts[wanted[plain:]])]
        )

    def _left_for(self, part: int, y: Array, variance: Array) -> tuple[Array, Array]:
        mean, unsure = np.delete(self._others, part, axis=1).sum(axis=1)
        return y - mean, variance + unsure

    def _leave_out(self, part: int, y: Array, variance: Array, mean: Array, unsure: Array) -> None:
        leverage = np.minimum(self._own * unsure / variance, 1 - 1e-9)
        self._others[:, part] = (mean - leverage * y) / (1 - leverage), unsure / (1 - leverage)

    def _numbers(self, y: Array, variance: Array) -> tuple[Index, Array, Array]:
        matrix, precision = self._design.matrix, self._weights / variance
        weighted = matrix.T * precision
        gram, score = weighted @ matrix, weighted @ y
        for last in (False, True):
            steps = self._design.steps(self._cuts)
            cross, own = weighted @ steps, steps.T * precision
            columns, coefficients, cov = self._select(
                np.block([[gram, cross], [cross.T, own @ steps]]), np.append(score, own @ y)
            )
            x = self._chosen(columns, np.ones(len(coefficients), bool))
            if last or not self._move_steps(x, columns, coefficients, y, precision):
                break
        self._leave_out(0, y, variance, x @ coefficients, ((x @ cov) * x).sum(axis=1))
        return columns, coefficients, cov

    def _select(self, gram: Array, score: Array) -> tuple[Index, Array, Array]:
        """Give each step and block in turn its likeliest prior variance, given the others."""
        plain, count = self._design.matrix.shape[1], len(self._steps)
        blocks = [*(Block("", np.array([plain + step])) for step in range(count)), *self.terms.blocks]
        sizes = np.append(list(self._steps.values()), self._sizes)

        def kept() -> tuple[Index, Array]:
            prior = np.zeros(len(gram))
            for index in np.flatnonzero(sizes):
                prior[blocks[index].columns] += sizes[index]
            prior[0] = np.inf
            columns = np.flatnonzero(prior)
            precision = gram[np.ix_(columns, columns)] * (1 + 1e-10 * np.eye(len(columns)))
            return columns, np.asarray(np.linalg.inv(precision + np.diag(1 / prior[columns])), np.float64)

        columns, cov = kept()
        for index, block in enumerate(blocks):
            if not gram[block.columns, block.columns].any():
                continue
            if sizes[index]:
                sizes[index] = 0
                columns, cov = kept()
            cross = gram[np.ix_(block.columns, columns)]
            own = gram[np.ix_(block.columns, block.columns)]
            values, vectors = np.linalg.eigh(own - cross @ cov @ cross.T)
            scores = (score[block.columns] - cross @ cov @ score[columns]) @ vectors
            real = values > 1e-8 * own.trace()
            sizes[index] = _best_variance(
                values[real], scores[real], self._toll + STEP_TOLL * (index < count)
            )
            if self._forced and block.straight and block.name == NOISE and real.any():
                sizes[index] = max(sizes[index], 3 / values[0])
            if sizes[index]:
                columns, cov = kept()
        self._steps = {step: size for step, size in zip(self._steps, sizes, strict=False) if size}
        self._sizes = sizes[count:]
        return columns[columns < plain], cov @ score[columns], cov

    def _move_steps(self, x: Array, columns: Index, coefficients: Array, y: Array, precision: Array) -> bool:
        """Put each step at its best cut, and propose one more in each curve. Returns whether any changed."""
        residuals, steps = y - x @ coefficients, {}
        for curve in range(len(self._lost)):
            own = self._of_curve(curve, columns)
            own[0], placed = True, [(len(columns) + k, s) for k, s in enumerate(self._steps) if s[0] == curve]
            for place, step in placed:
                others, without = (
                    own & (np.arange(len(own)) != place),
                    residuals + x[:, place] * coefficients[place],
                )
                steps[curve, self._best_cut(curve, x[:, others], without, precision)[0]] = self._steps[step]
            cut, gain = self._best_cut(curve, x[:, own], residuals, precision)
            if gain > self._toll + STEP_TOLL and len(placed) < MOST_STEPS:
                steps.setdefault((curve, cut), 0.0)
        changed, self._steps = steps.keys() != self._steps.keys(), steps
        return changed

    def _best_cut(self, curve: int, x: Array, residuals: Array, precision: Array) -> tuple[float, float]:
        """The cut whose step gains most beside the columns x, and that gain in nats."""
        values = self._design.numbers[:, curve]
        if curve not in self._orders:
            self._orders[curve] = np.argsort(-values)[: np.isfinite(values).sum()]
        order = self._orders[curve]
        values = values[order]
        ends = np.flatnonzero(values[:-1] > values[1:])
        ends = ends[(ends >= STEP_ROWS - 1) & (ends < len(order) - STEP_ROWS)]
        if len(ends) < 2:
            return 0.0, 0.0
        weighted = x * precision[:, None]
        inverse = np.linalg.pinv(weighted.T @ x, hermitian=True)
        residuals = residuals - x @ (inverse @ (residuals @ weighted))
        above, score = weighted[order].cumsum(axis=0)[ends], (precision * residuals)[order].cumsum()[ends]
        information = above[:, 0] - ((above @ inverse) * above).sum(axis=1)
        gains = score**2 / (2 * np.maximum(information, 1e-6 * above[:, 0]))
        end = ends[gains.argmax()]
        return float(values[end] / 2 + values[end + 1] / 2), float(gains.max())

    def _group(self, index: int, y: Array, variance: Array) -> Array:
        codes, count = self._design.codes[index], len(self.terms.groups[index].labels) + 1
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
    if not len(scores) or not (scores**2 > information).any():
        return 0.0
    most = ((scores / information) ** 2)[scores**2 > information].max()
    sizes = np.geomspace(0.01 / information.sum(), most, 24)
    for _ in range(2):
        spread = 1 + sizes[:, None] * information
        gains = 0.5 * (sizes[:, None] * scores**2 / spread - np.log(spread)).sum(axis=1)
        best, step = sizes[gains.argmax()], sizes[1] / sizes[0]
        sizes = best * step ** np.linspace(-1, 1, 17)
    return float(best) if gains.max() > toll else 0.0
