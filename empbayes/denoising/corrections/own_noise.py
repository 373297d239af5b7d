"""Errors that move with the row's own noise, as those of skewed means, ratios and log counts do.

Such an error predicts y, but not theta: a prior that follows it wins on held-out likelihood, and covers
almost nothing. Two accounts of how se goes with y are therefore compared, each by its likelihood for both.
In one, the design sets the errors and theta follows them. In the other, se = sigma × exp(slope × y), and
sigma says nothing about theta.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.denoising.covariates.working_model import LOCATION, ODDS, SCALE, Observed, WorkingModel, moments
from empbayes.kernels.normal import NormalLikelihood
from empbayes.kernels.scalar import LocationKernel, check_se
from empbayes.numerics.link import Link
from empbayes.priors.terms import NOISE, Curve, Terms

MOST_ROWS, FEWEST_ROWS = 4000, 30
# A link's curves can mimic own noise, and on 50 studies of it gained up to 12% or 0.04 nats a row more. So a
# real link must be ahead by the lesser of this share and these nats a row, and by a few nats besides.
MARGIN_SHARE, MARGIN_A_ROW, MARGIN_NATS = 0.2, 0.08, 3.0
FEWEST_NATS = 2.0  # that own noise must gain to be an account at all
LEAST_GAIN = 0.01  # nats a row, for the likelihood to be corrected
STEEPEST = 0.6  # the most that log se can move in one error; the normal approximation has failed long before
REACH = 0.5  # the correction levels off once it has changed the error by this much, on the log scale
NORMAL_DF = 1e8


class OwnNoise(NamedTuple):
    slope: float  # of log se in y, or zero if too slight to correct for


class MovingErrors(LocationKernel):
    """Student's t noise whose size at theta is se × exp(skew × (theta − y) / se), where se is that at y.

    The likelihood is that of the residual on the scale where the noise is constant.
    """

    def log_constant(self, y: Tensor, se: Tensor, df: Tensor, skew: Tensor) -> Tensor:
        df = df.clamp(max=NORMAL_DF)
        ratio = torch.lgamma((df + 1) / 2) - torch.lgamma(df / 2) - 0.5 * torch.log(df / 2)
        return torch.where(df > 1e4, -0.25 / df, ratio) - se.log() - 0.5 * math.log(2 * math.pi)

    def log_varying(self, y: Tensor, theta: Tensor, se: Tensor, df: Tensor, skew: Tensor) -> Tensor:
        df, lag = df.clamp(max=NORMAL_DF), (theta - y) / se
        residual = lag * (lag * (skew / (2 * REACH))).tanh().mul(-REACH).exp()
        return torch.log1p(residual.square() / df) * (-(df + 1) / 2)

    def check_values(self, y: Array, se: Array, df: Array, skew: Array) -> None:
        check_se(se)

    def sample(self, theta: Array, rng: np.random.Generator, se: Array, df: Array, skew: Array) -> Array:
        noise = rng.standard_t(np.minimum(df, NORMAL_DF), theta.shape)
        return np.asarray(theta + se * noise * np.exp(-REACH * np.tanh(skew * noise / (2 * REACH))))


def own_noise(y: Array, se: Array, weights: Array) -> OwnNoise | None:
    """None unless the rows' own noise explains their link to the errors about as well as a real one would."""
    if len(y) < FEWEST_ROWS:
        return None
    rng = np.random.default_rng(0)
    some = rng.permutation(len(y))[:MOST_ROWS]
    unit = float(np.median(se))
    # y is turned so that the errors rise with it. Mirrored rows then get just the same verdict.
    centre, side = np.median(y), np.sign(np.sign(y - np.median(y)) @ (np.log(se) - np.log(se).mean())) or 1
    y, se, weights = side * (y[some] - centre) / unit, se[some] / unit, np.minimum(weights[some], 1)
    spread = max(np.subtract(*np.quantile(y, [0.84, 0.16])) / 2, 1e-3)
    # The jitter keeps rounded errors from tying, which the entropy would reward without limit.
    x, logs = y.clip(-3 * spread, 3 * spread), np.log(se) + 0.02 * rng.normal(size=len(y))

    def moved(slope: float, bend: float = 0.0) -> Array:
        return np.asarray(slope * x + bend * x**2 / spread)

    def loss(*coefficients: float) -> float:
        change = moved(*coefficients)
        return _entropy(logs - change) - _normal_log_likelihood(y, (se * np.exp(-change)) ** 2)

    # The coefficients are found under a normal prior. The accounts are judged under mixtures, since otherwise
    # either would gain merely by imitating heavy tails.
    most = min(STEEPEST, 5 * logs.std() / spread)
    slope = optimize.minimize_scalar(loss, bounds=(-most, most), options={"xatol": most / 200}).x
    start = np.array([slope, 0]) + most / 20 * np.eye(3, 2)
    options = {"initial_simplex": start, "xatol": most / 100, "fatol": 0.5, "maxfev": 50}
    bent = optimize.minimize(lambda both: loss(*both), start[0], method="Nelder-Mead", options=options).x
    plain = _log_likelihood(y, se, weights)
    line, curve = (
        _log_likelihood(y, se * np.exp(-change), weights)
        - plain
        + weights.mean() * (_entropy(logs) - _entropy(logs - change))
        for change in (moved(slope), moved(*bent))
    )
    own = max(line, curve)
    margin = MARGIN_NATS + min(MARGIN_SHARE * own, MARGIN_A_ROW * weights.sum())
    # A link may also be in the share of values that are zero.
    links = (_linked(y, se, weights, null) for null in (None, -side * centre / unit))
    if own < FEWEST_NATS or any(linked - plain > own + margin for linked in links):
        return None
    return OwnNoise(float(side * slope / unit) if line > max(LEAST_GAIN * weights.sum(), own / 2) else 0.0)


def _entropy(values: Array) -> float:
    """Vasicek's estimate, times the number of values and up to a constant."""
    gap = int(math.sqrt(len(values)) / 2) + 1
    ordered = np.pad(np.sort(values), gap, "edge")
    return float(np.log(ordered[2 * gap :] - ordered[: -2 * gap]).sum())


def _normal_log_likelihood(y: Array, noise: Array) -> float:
    """Under the likeliest normal prior, with tails that spare outliers."""
    centre, variance = moments(y, noise, np.ones(len(y)), 4)
    squares = (y - centre) ** 2 / (variance + noise)
    return float(
        -(np.log(variance + noise) + np.minimum(squares, 16) + 2 * np.log(np.maximum(squares / 16, 1))).sum()
        / 2
    )


def _observed(y: Array, se: Array, weights: Array) -> Observed:
    likelihood = NormalLikelihood(torch.tensor(y[:, None]), torch.tensor(se[:, None] ** 2))
    return Observed(likelihood, Link.identity(1), weights, np.ones(len(y)))


def _log_likelihood(y: Array, se: Array, weights: Array) -> float:
    """Under one mixture for all the rows."""
    model = WorkingModel(_observed(y, se, weights))
    model.split()
    model.fit((), 8)
    return model.log_likelihood


def _linked(y: Array, se: Array, weights: Array, null: float | None) -> float:
    """The same under a mixture that follows the errors, with an anchor at `null` if one is given."""
    model, terms = (
        WorkingModel(_observed(y, se, weights), null, null is not None),
        Terms((), Curve.learn(NOISE, np.log(se))),
    )
    channels = (LOCATION, SCALE) if null is None else (ODDS, SCALE)
    model.use(terms, terms.design(None, se))
    model.fit(channels, 7)
    model.split()
    model.fit((), 8)
    model.fit(channels, 7)
    return model.log_likelihood
