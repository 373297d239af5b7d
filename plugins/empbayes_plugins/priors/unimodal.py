"""Normals of every scale about one mode, and a point on it (Stephens 2017)."""

import math

import numpy as np
from scipy.optimize import minimize

import empbayes as eb
from empbayes.data import Array, as_floats
from empbayes.denoising import check_few_coordinates, null_pseudo_count
from empbayes.numerics import best_weights

MOST_SCALES = 60  # bounds the work when an outlier stretches the range of scales


class Unimodal(eb.PriorFamily):
    """A scale mixture about `mode`: a number or "estimate". By default the null, if there is one."""

    def __init__(self, mode: float | list[float] | str | None = None) -> None:
        if isinstance(mode, str) and mode != "estimate":
            raise eb.InputError(f'mode must be a number or "estimate"; got {mode!r}.')
        self.mode = mode

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        check_few_coordinates(survey)
        mode = (
            survey.null
            if self.mode is None
            else None
            if self.mode == "estimate"
            else as_floats("mode", self.mode)
        )
        if mode is None:
            centre = _best_mode(survey)
        elif (
            mode.shape in ((), (survey.dimension,))
            and np.isfinite(survey.link.inverse(mode)).all()
            and ((mode > survey.link.box.low) & (mode < survey.link.box.high)).all()
        ):
            centre = survey.link.inverse(mode * np.ones(survey.dimension))
        else:
            raise eb.InputError(
                f"The mode, {mode.tolist()}, must lie inside theta's support. Give another mode."
            )
        # Only the null is ever exactly true: a point anywhere else would make intervals too narrow.
        on_null = mode is not None and survey.null is not None and bool((mode == survey.null).all())
        weights, covs, _ = _scale_mixture(survey, centre, on_null)
        where = ", ".join(f"{value:.4g}" for value in survey.link.values(centre[None])[0])
        choice = f"{len(weights)} scales about the {'estimated' if mode is None else 'given'} mode {where}"
        return survey.prior(weights, np.tile(centre, (len(weights), 1)), covs), choice

    def learn_null(self, survey: eb.Survey) -> eb.Prior:
        assert survey.null is not None
        if self.mode is not None and not np.array_equal(np.ravel(self.mode), survey.null):
            return super().learn_null(survey)
        centre = survey.link.inverse(survey.null)
        weights, covs, _ = _scale_mixture(survey, centre, True, null_pseudo_count(survey.count) - 1)
        return survey.prior(weights, np.tile(centre, (len(weights), 1)), covs)


def _scale_mixture(
    survey: eb.Survey, centre: Array, point: bool, pseudo_count: float = 0.0
) -> tuple[Array, Array, float]:
    """The best weights on scales a factor √2 apart, their covariances, and the mean log-likelihood."""
    _, spread, noise = survey.scales
    centres = survey.link.bumps(survey.problem.box.clip(survey.rows.centres), survey.rows.widths)[0]
    least = (noise / spread).min() * (0.1 if point else max(0.1, 1.5 * survey.count**-0.25))
    most = max(2 * np.abs((centres - centre) / spread).max(), 2 * least)
    scales = np.geomspace(least, most, min(math.ceil(2 * math.log2(most / least)) + 1, MOST_SCALES))
    covs = np.diag(spread**2) * scales[:, None, None] ** 2
    terms = survey.convolve(np.tile(centre, (len(covs), 1)), covs).log_marginal.cpu().numpy()
    if point:
        terms = np.concatenate([survey.at_points(centre[None]).cpu().numpy(), terms])
        covs = np.concatenate([0 * covs[:1], covs])
    top = terms.max(axis=0)
    likelihoods = np.exp(np.maximum(terms - top, -200))
    # The pseudo-count enters as extra rows that only the null can explain.
    made_up = np.maximum(np.eye(len(terms), 1), 1e-80)
    shares = np.append(survey.rows.weights, pseudo_count) / (survey.count + pseudo_count)
    weights = best_weights(np.concatenate([likelihoods, made_up], axis=1), shares, 1e-7)
    used = weights > 1e-10
    return weights[used], covs[used], float(shares[:-1] @ (top + np.log(weights @ likelihoods)))


def _best_mode(survey: eb.Survey) -> Array:
    """Estimate the mode, starting from the best of the NPMLE's heaviest atoms and the rows' median."""
    centre, _, noise = survey.scales
    prior = survey.atoms[0]
    atoms = prior.points[np.argsort(-prior.weights)[:3]]

    def loss(shift: Array) -> float:
        return -_scale_mixture(survey, centre + shift * noise, False)[2]

    starts = (np.vstack([centre, survey.link.bumps(atoms, survey.noise_near(atoms))[0]]) - centre) / noise
    start = min(starts, key=loss)
    options = {
        "xatol": 0.005,
        "fatol": 0.01 / survey.count,
        "initial_simplex": start + 0.2 * np.eye(len(start) + 1, len(start)),
    }
    return np.asarray(centre + minimize(loss, start, method="Nelder-Mead", options=options).x * noise)
