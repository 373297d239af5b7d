"""Fit one mixture of normals and given points at its posterior mode, and weigh its evidence.

Lengths are in units of the rows' spread. The weights have a Dirichlet prior, each mean and off-diagonal
Cholesky entry a Student t, and each diagonal entry s the density s / (1 + s²)^(3/2). That vanishes at zero,
which keeps a component as wide as the data allow when they cannot tell it from a point.
"""

import math
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.linalg import lapack
from scipy.special import betaln, gammaln

from empbayes._base.arrays import Array
from empbayes._base.threads import in_parallel
from empbayes.denoising.survey import Survey

MEAN_SCALE, SLANT_SCALE = 1.5, 0.7  # the scales of the Student t priors on means and off-diagonal entries
LIGHT_TAILS = 30.0  # degrees of freedom
# The scales of a part's sd and mean, over the whole's sd. The variance, 2 WITHIN² + BETWEEN², is one.
WITHIN, BETWEEN = 0.35, 0.87
LONGEST_STEP = 1.5  # the most that one step may change a log scale or a log odds
SETTLED = 0.01  # nats; the fit stops when a step promises about this little
MAX_STEPS = 60
SLOW_AFTER, SECANTS = 10, 4  # a fit that is still going after so many steps uses its last few secants
BLOCK_NUMBERS = 1 << 17


class Components(NamedTuple):
    """`weights` has the points first, then the K normals."""

    weights: Array
    means: Array  # (K, d)
    covs: Array  # (K, d, d)


class Fitted(NamedTuple):
    points: Array
    components: Components
    log_likelihood: float
    evidence: float
    log_marginal: Array  # of each row
    shares: Array  # (K, rows): each normal's share of each row


class _Value(NamedTuple):
    log_posterior: float
    log_likelihood: float
    parts: Components
    sizes: Array  # (K, each normal's parameters), with the logarithms undone
    factors: Array
    log_marginal: Array
    shares: Array
    convolved: Any


class Hyperprior(NamedTuple):
    """The prior on each normal's own parameters, which are measured from `centre` in units of `spread`."""

    centre: Array
    spread: Array
    tails: float = 1.0  # the degrees of freedom of a scale; a mean has two more
    reach: float = MEAN_SCALE  # the scale of a mean

    def log_scale(self, sizes: Array) -> Array:
        """The density of a log scale."""
        return np.asarray(2 * np.log(sizes) - (1 + self.tails / 2) * np.log1p(sizes**2 / self.tails))


def hyperprior(survey: Survey, normals: int) -> Hyperprior:
    """A likelihood that is highest at infinity never says that a normal reaches too far.

    Under heavy tails, a normal that holds such rows would then drift out, and their posterior means with it.
    So the parts of a mixture get light tails there, on the scale of the single normal that fits all the rows.
    """
    centre, spread, noise = survey.scales
    if normals < 2 or not survey.open_ended:
        return Hyperprior(centre, spread)
    _, means, covs = one_normal(survey).components
    overall = np.maximum(np.sqrt(covs[0].diagonal()), noise)
    return Hyperprior(means[0], WITHIN * overall, LIGHT_TAILS, BETWEEN / WITHIN)


def one_normal(survey: Survey) -> Fitted:
    def work() -> Fitted:
        centre, spread, _ = survey.scales
        start = Components(np.ones(1), centre[None], np.diag(spread**2)[None])
        return MixtureFit(survey, np.empty((0, survey.dimension)), 1).fitted(start)

    found: Fitted = survey.remembered("one normal", work)
    return found


@cache
def _by_factor(dimension: int) -> Array:
    """From a flat factor F to the flat matrix that takes a symmetric G to G F, both as lower triangles."""
    rows, columns = np.tril_indices(dimension)
    entries = np.eye(dimension**2).reshape(-1, dimension, dimension)
    units = np.zeros((len(rows), dimension, dimension))
    units[range(len(rows)), rows, columns] = units[range(len(rows)), columns, rows] = 1
    return np.asarray((units @ entries[:, None])[:, :, rows, columns].mT.reshape(len(entries), -1))


def _secant_updates(information: Array, path: list[tuple[Array, Array]]) -> None:
    """Update the information in place to match the gradients along a path, by Powell's damped BFGS.

    Squared scores overstate the curvature where a mixture fits some rows badly, and then the steps crawl.
    """
    for (start, before), (end, after) in pairwise(path):
        move, change = end - start, before - after
        expected = information @ move
        modelled, found = move @ expected, move @ change
        if found < 0.2 * modelled:
            change += (0.2 * modelled - found) / (modelled - found) * (expected - change)
        information += np.outer(change, change / (move @ change)) - np.outer(expected, expected / modelled)


class MixtureFit:
    """`pseudo_count` is the Dirichlet parameter of each point mass. That of a normal is one."""

    def __init__(self, survey: Survey, points: Array, normals: int, pseudo_count: float = 1.0) -> None:
        self._survey, self._points, self._normals = survey, points, normals
        self._hyperprior = hyperprior(survey, normals)
        self._centre, self._spread, tails, reach = self._hyperprior
        self._df = df = tails + 2
        self._counts = np.append(np.full(len(points), pseudo_count), np.ones(normals))
        self._lower = np.tril_indices(survey.dimension)
        self._diagonal = self._lower[0] == self._lower[1]
        self._is_log = np.append(np.zeros(survey.dimension, bool), self._diagonal)
        self._scales = np.append(np.full(survey.dimension, reach), np.where(self._diagonal, 1, SLANT_SCALE))
        self._logits = len(self._counts) - 1
        self._log_peaks = -betaln(0.5, df / 2) - np.log(df**0.5 * self._scales)
        self._axes = np.append(np.arange(survey.dimension), self._lower[0])  # the axis of each parameter
        self._in_logs = np.append(np.ones(self._logits, bool), np.tile(self._is_log, normals))
        self._jitter = 1 + 1e-12 * np.eye(survey.dimension)
        self._at_points = survey.at_points(points)

    def _packed(self, start: Components) -> Array:
        entries = np.linalg.cholesky(start.covs / self._spread / self._spread[:, None])[:, *self._lower]
        entries[:, self._diagonal] = np.log(entries[:, self._diagonal])
        table = np.concatenate([(start.means - self._centre) / self._spread, entries], axis=1)
        return np.append(np.log(start.weights[:-1] / start.weights[-1]), table)

    def _at(self, x: Array, hint: Any) -> _Value:
        survey, dimension = self._survey, self._survey.dimension
        logits = np.concatenate([x[: self._logits], [0]])
        table = x[self._logits :].reshape(self._normals, len(self._scales))
        log_weights = logits - np.logaddexp.reduce(logits)
        sizes = np.where(self._is_log, np.exp(table.clip(-40, 40)), table)
        factors = np.zeros((self._normals, dimension, dimension))
        factors[:, *self._lower] = sizes[:, dimension:]
        factors *= self._spread[:, None]
        covs = factors @ factors.mT * self._jitter
        parts = Components(np.exp(log_weights), self._centre + self._spread * table[:, :dimension], covs)
        terms, convolved = self._at_points, None
        if self._normals:
            convolved = survey.convolve(parts.means, covs, hint)
            terms = (
                torch.cat([terms, convolved.log_marginal]) if len(self._points) else convolved.log_marginal
            )
        terms = terms + torch.from_numpy(log_weights[:, None]).to(terms.device)
        top = terms.amax(dim=0)
        total = terms.sub_(top).clamp_(min=-100).exp_().sum(dim=0)
        shares, log_marginal = terms.div_(total).cpu().numpy(), total.log_().add_(top).cpu().numpy()
        log_likelihood = float(log_marginal @ survey.rows.weights)
        of_scale = self._hyperprior.log_scale(np.abs(sizes) + 1e-300)
        student = self._log_peaks - (self._df + 1) / 2 * np.log1p((sizes / self._scales) ** 2 / self._df)
        log_prior = self._counts @ log_weights + np.where(self._is_log, of_scale, student).sum()
        return _Value(
            log_likelihood + log_prior, log_likelihood, parts, sizes, factors, log_marginal, shares, convolved
        )

    def _scores(self, value: _Value, chain: Array) -> tuple[Array, Array]:
        """The rows' scores, summed and squared. `chain` is each entry's rate of change in its parameter."""
        dimension, logits, (count, each) = self._survey.dimension, self._logits, chain.shape
        slopes, curvatures = value.convolved.score.cpu().numpy(), value.convolved.information.cpu().numpy()
        # From the scores in a normal's mean and covariance to those in its parameters.
        turn = np.zeros((count, each, each))
        turn[:, range(dimension), range(dimension)] = 1
        turn[:, dimension:, dimension:] = (value.factors.reshape(count, -1) @ _by_factor(dimension)).reshape(
            count, each - dimension, -1
        )
        turn *= chain[:, :, None]
        pairs, rows = list(zip(*self._lower, strict=True)), self._survey.rows.weights
        step = max(256, BLOCK_NUMBERS // chain.size)

        def work(index: int) -> tuple[Array, Array]:
            some = slice(index * step, (index + 1) * step)
            roots = np.sqrt(rows[some])
            shares, own = value.shares[:, some] * roots, slopes[..., some]
            plain, scores = np.empty((each, count, len(roots))), np.empty((logits + chain.size, len(roots)))
            plain[:dimension] = own
            for entry, (a, b) in zip(plain[dimension:], pairs, strict=True):
                np.subtract(np.multiply(own[a], own[b], out=entry), curvatures[a, b, :, some], out=entry)
            plain *= shares[-count:]
            np.subtract(shares[:-1], value.parts.weights[:-1, None] * roots, out=scores[:logits])
            np.matmul(turn, plain.swapaxes(0, 1), out=scores[logits:].reshape(count, each, -1))
            return scores @ roots, scores @ scores.T

        gradients, squares = zip(*in_parallel(work, -(-len(rows) // step)), strict=True)
        return sum(gradients[1:], gradients[0]), sum(squares[1:], squares[0])

    def _slopes(self, value: _Value) -> tuple[Array, Array]:
        """The gradient, and the information: the rows' squared scores, with terms that keep it definite."""
        logits, weights, sizes = self._logits, value.parts.weights, value.sizes
        chain = self._spread[self._axes] * np.where(self._is_log, sizes, 1)
        gradient, information = self._scores(value, chain)

        # Squared scores vanish for a component that holds one row, so each gets one row's worth more.
        held = value.shares[len(self._points) :] ** 2 * self._survey.rows.weights
        diagonal = value.convolved.information.cpu().numpy().diagonal().transpose(2, 0, 1)
        typical = np.abs(np.vecdot(diagonal, held)) / np.maximum(held.sum(axis=1), 1)
        by_row = typical[self._axes].T * chain**2
        by_row = np.where(self._is_log, np.minimum(by_row, 1) ** 2, by_row)
        df = self._df
        student, wide = (df + 1) / (df * self._scales**2 + sizes**2), sizes**2 / (df - 2 + sizes**2)
        # On a log scale, the first derivative also contributes to the curvature.
        extra = np.maximum(-gradient, 0) * self._in_logs
        extra[logits:] *= 2
        extra = np.minimum(extra, 4)
        extra[logits:] += (by_row + np.where(self._is_log, 2 * df * wide * (1 - wide) + 0.1, student)).ravel()
        total, free = self._counts.sum(), weights[:-1]
        extra[:logits] += total * free
        information.flat[:: len(extra) + 1] += extra
        information[:logits, :logits] -= total * free[:, None] * free
        gradient[:logits] += self._counts[:-1] - total * free
        gradient[logits:] += np.where(self._is_log, 2 - df * wide, -student * sizes).ravel()
        return gradient, information

    def fitted(self, start: Components, hopeless: float = -np.inf) -> Fitted:
        """Fit by Levenberg–Marquardt, and stop early if the evidence will stay below `hopeless`."""
        x = self._packed(start)
        value, damping = self._at(x, None), 0.01
        in_logs, counts, identity = self._in_logs, self._counts, np.eye(len(x))
        # The K! ways to label the normals cancel against a Poisson prior, 1 / K!, on their number.
        constant = gammaln(counts.sum()) - gammaln(counts).sum()
        volume = 0.0
        path: list[tuple[Array, Array]] = []  # the parameters and the gradient at each step
        for step in range(MAX_STEPS if self._normals else 0):
            self._survey.bar.tick()
            gradient, information = self._slopes(value)
            scale = np.sqrt(information.diagonal())
            information /= scale * scale[:, None]
            volume = (
                0.5 * (len(x) * math.log(2 * math.pi) - np.linalg.slogdet(information)[1])
                - np.log(scale).sum()
            )
            path.append((x, gradient))
            # A single normal is slow only near a far outlier, which the defensive components should take.
            if step >= SLOW_AFTER and self._normals > 1:
                _secant_updates(
                    information, [(at * scale, slope / scale) for at, slope in path[-SECANTS - 1 :]]
                )
            for _ in range(8):
                move = lapack.dposv(information + damping * identity, gradient / scale)[1] / scale
                move *= min(1, LONGEST_STEP / (np.abs(move[in_logs]).max() + 1e-300))
                trial = self._at(x + move, value.convolved.hint)
                gain = trial.log_posterior - value.log_posterior
                if gain > 0 or gradient @ move < SETTLED:
                    break
                damping = max(6 * damping, 0.02)
            if not gain > 0:
                break
            x, value = x + move, trial
            damping *= 0.25 if gain > 0.25 * (gradient @ move) else 3
            if gradient @ move < 2 * SETTLED or (
                step > 3 and value.log_posterior + 20 * gain + volume + constant < hopeless
            ):
                break
        evidence = value.log_posterior + volume + constant
        shares = value.shares[len(self._points) :]
        return Fitted(
            self._points, value.parts, value.log_likelihood, float(evidence), value.log_marginal, shares
        )


def parameters_of_a_normal(dimension: int) -> int:
    """Its weight, mean and covariance."""
    return 1 + dimension * (dimension + 3) // 2
