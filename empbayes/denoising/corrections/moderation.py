"""Moderate estimated errors by a prior on the true variances.

It starts from limma's scaled inverse chi-square prior (Smyth 2004), and EM on a lattice bends that to the
data. Without the second step, variances of another shape gave false sign rates of 0.15 at a nominal 0.10.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from empbayes._base.arrays import Array
from empbayes.data.covariates import Covariates
from empbayes.data.wild import GULF
from empbayes.denoising.covariates.regression import Sweeps
from empbayes.numerics import em_weights
from empbayes.priors.terms import Terms, encodings
from empbayes.priors.trend import Regression, Trend

SPACING, MOST_NODES = 0.05, 400  # in the log variance
EM_STEPS, EM_ROWS = 40, 4000
MADE_UP_ROWS = 30.0  # drawn from limma's prior, which so prevails when real rows are few
ROUNDING = 1e-4  # of the median error
CHUNK = 2000
TREND_ROWS, FEWEST_FOR_A_TREND, TREND_TOLL = 30_000, 10, 2.0

# An inverse gamma of shape a has log E[v] − E[log v] = digamma(a) − log(a − 1).
_SHAPES = 1 + np.geomspace(1e6, 1e-3, 2000)
_SKEWS = special.digamma(_SHAPES) - np.log(_SHAPES - 1)


@dataclass(frozen=True)
class Moderation:
    """For one coordinate: limma's `df` and `variance`, and `weights` on the `lattice` of log variances."""

    df: float
    variance: float
    lattice: Array
    weights: Array
    least: float = 0.0  # an error below this is rounding, and counts as zero

    @classmethod
    def learn(cls, se: Array, df: Array, weights: Array) -> Moderation:
        used = (se > 0) & np.isfinite(se) & np.isfinite(df) & (weights > 0)
        least = ROUNDING * float(np.median(se[used])) if used.any() else 0.0
        used &= (se >= least) & (se <= least / ROUNDING * GULF)
        if weights[used].sum() < 3:
            return cls(0.0, 1.0, np.empty(0), np.empty(0))
        logs, half, weights = 2 * np.log(se[used]), df[used] / 2, weights[used]
        shape, centre = _inverse_gamma(logs, half, weights)
        low, high = min(logs.min(), centre) - 1, max(logs.max(), centre) + 4
        step = max(SPACING, (high - low) / MOST_NODES)
        lattice = centre + step * np.arange((low - centre) // step, (high - centre) // step + 1)
        start = special.softmax(_log_likelihoods(np.array([centre]), np.array([shape]), lattice)[0])
        start = (1 - 1e-4) * start + 1e-4 / len(start)
        # Rows in order of size, taken evenly, stand for them all.
        order = np.argsort(logs)
        edges = np.unique(np.linspace(0, len(order), EM_ROWS, endpoint=False).astype(np.intp))
        rows, counts = (
            order[(edges + np.append(edges[1:], len(order))) // 2],
            np.add.reduceat(weights[order], edges),
        )
        likelihoods = np.exp(_log_likelihoods(logs[rows], half[rows], lattice)).T
        found = em_weights(likelihoods, counts, EM_STEPS, MADE_UP_ROWS * start, start)
        return cls(2 * shape, float(np.exp(centre)), lattice, found, least)

    def applied(self, se: Array, df: Array) -> tuple[Array, Array]:
        """The scale and degrees of freedom of a Student t for y − theta, given the estimated error."""
        se = np.where(se < self.least, 0, se)
        with np.errstate(all="ignore"):
            logs = 2 * np.log(se)
            # On few degrees of freedom an error of zero is luck or rounding, so it is moderated too.
            scale = np.sqrt((df * se**2 + self.df * self.variance) / (df + self.df))
        scale, total = np.where(np.isinf(df), se, scale), df + self.df
        if not len(self.lattice):
            return scale, total
        lattice, step = self.lattice, self.lattice[1] - self.lattice[0]
        # An error that is more precise than the lattice, or far off it, keeps limma's answer.
        rows = np.flatnonzero((df * step**2 < 1) & (logs > lattice[0]) & (logs < lattice[-1] - 3))
        centred = lattice - np.log(self.variance)
        table = self.weights[:, None] * np.column_stack([np.ones(len(lattice)), centred, np.exp(centred)])
        for chunk in np.array_split(rows, 1 + len(rows) // CHUNK):
            mass, mean_log, mean = (np.exp(_log_likelihoods(logs[chunk], df[chunk] / 2, lattice)) @ table).T
            shape = np.interp(np.log(mean / mass) - mean_log / mass, _SKEWS, _SHAPES)
            scale[chunk], total[chunk] = np.sqrt(self.variance * mean / mass * (1 - 1 / shape)), 2 * shape
        return scale, total


def _log_likelihoods(logs: Array, half: Array, lattice: Array) -> Array:
    """Of log sample variances on 2 × `half` degrees of freedom, over their peaks: (rows, lattice)."""
    ratio = np.exp(logs - lattice[0])[:, None] * np.exp(lattice[0] - lattice)
    return np.asarray(np.maximum(half[:, None] * (logs[:, None] - lattice + 1 - ratio), -300))


def _inverse_gamma(logs: Array, half: Array, weights: Array) -> tuple[float, float]:
    """Half of limma's prior degrees of freedom, and its log variance, by the logs' mean and variance."""
    distinct, labels = np.unique(half, return_inverse=True)
    logs = logs + (np.log(distinct) - special.digamma(distinct))[labels]
    mean, total = np.average(logs, weights=weights), weights.sum()
    excess = weights @ ((logs - mean) ** 2 / (total - 1) - special.polygamma(1, distinct)[labels] / total)
    shape = float(weights @ half * (1 - 1 / total))  # the other rows cannot lend more than they have
    if excess > special.polygamma(1, shape):
        shape = optimize.brentq(lambda x: special.polygamma(1, x) - excess, 1e-6, shape)
    return shape, float(mean + special.digamma(shape) - np.log(shape))


def variance_trend(se: Array, df: Array, weights: Array, covariates: Covariates) -> tuple[Trend, Array]:
    """How the log of the typical error follows the covariates, and each row's leave-one-out value."""
    used = (se > 0) & np.isfinite(se) & np.isfinite(df) & (weights > 0)
    typical = float(np.median(se[used])) if used.any() else 1.0
    used &= (se > ROUNDING * typical) & (se < GULF * typical)
    rows = np.flatnonzero(used)
    rows = (
        rows if len(rows) <= TREND_ROWS else np.random.default_rng(0).choice(rows, TREND_ROWS, replace=False)
    )
    terms = Terms(encodings(covariates), None)
    regression, left_out = Regression.constant(terms), np.full(len(se), np.nan)
    if len(rows) >= FEWEST_FOR_A_TREND:
        half = df[rows] / 2
        logs = np.log(se[rows] / typical) + (np.log(half) - special.digamma(half)) / 2
        noise, own = special.polygamma(1, half) / 4, weights[rows]
        sweeps = Sweeps(
            terms, terms.design(covariates.take(rows), se[rows]), own, np.minimum(own, 1), TREND_TOLL
        )
        for _ in range(5):
            fitted, unsure = sweeps.left_out
            regression = sweeps.sweep(
                logs, noise + max(np.average((logs - fitted) ** 2 - noise - unsure, weights=own), 1e-3)
            )
        left_out[rows] = sweeps.left_out[0]
    return Trend(terms, 0.0, 1.0, regression, Regression.constant(terms), (0.0, 0.0)), left_out
