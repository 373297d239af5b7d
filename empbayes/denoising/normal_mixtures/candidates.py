"""Fit mixtures of 1, 2, ... normals, each started from the NPMLE's atoms merged down to that many."""

import numpy as np

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.denoising.normal_mixtures.many_normals import fit_by_em, many_normals
from empbayes.denoising.normal_mixtures.merging import merges
from empbayes.denoising.normal_mixtures.mixture_fit import (
    Components,
    Fitted,
    MixtureFit,
    parameters_of_a_normal,
)
from empbayes.denoising.survey import Survey
from empbayes.kernels.capabilities import is_conjugate
from empbayes.kernels.quadrature import MAX_DIMENSION

SIZES = 1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 25, 32, 40, 50, 64
MOST_PARAMETERS = 200  # of one mixture; each step of its fit forms a matrix with this many columns
MOST_ATOMS = 300  # the NPMLE's heaviest, to start from; merging them compares every pair
MOST_FREE_COORDINATES = 5  # a free covariance has a number of parameters that grows with the square of this
HOPELESS = 5.0  # a mixture this many nats of evidence behind the best adds almost nothing to the average


def takes_free_mixtures(survey: Survey) -> bool:
    closed_form = is_conjugate(survey.problem.kernel, survey.link)
    return bool(survey.dimension <= (MOST_FREE_COORDINATES if closed_form else MAX_DIMENSION))


def fit_mixtures(survey: Survey, points: Array) -> list[Fitted]:
    """The mixtures with these points, (p, d) on the link's real line, that are worth averaging."""
    check_few_coordinates(survey)
    found: list[Fitted] = survey.remembered(("mixtures", points.tobytes()), lambda: _search(survey, points))
    return found


def check_few_coordinates(survey: Survey) -> None:
    if survey.dimension > MOST_FREE_COORDINATES:
        raise InputError(
            f"This prior takes at most {MOST_FREE_COORDINATES} coordinates; got {survey.dimension}. "
            'Use prior="auto".'
        )


def _search(survey: Survey, points: Array) -> list[Fitted]:
    dimension, ceiling = survey.dimension, survey.atoms[1]
    each = parameters_of_a_normal(dimension)
    at_points, starts = _starts(survey, points)
    found = []
    if len(points):
        nothing = Components(
            np.ones(len(points)) / len(points), points[:0], np.empty((0, dimension, dimension))
        )
        found.append(MixtureFit(survey, points, 0).fitted(nothing))
    largest, many = max(starts), []
    for size in sorted(
        {min(size, max(largest, 3)) for size in (*SIZES, largest) if size * each <= MOST_PARAMETERS}
    ):
        if size == 10 and (many := _many(survey, points, max(found, key=lambda fit: fit.evidence))):
            break
        bar = max((fit.evidence for fit in found), default=-np.inf) - HOPELESS
        # A further normal costs evidence, and can add no more likelihood than the NPMLE has left.
        if size > 1 and ceiling - (found[-1].log_likelihood - found[-1].evidence) - 0.5 * each < bar:
            break
        fit, tries = MixtureFit(survey, points, size), []
        if size in starts:
            start = starts[size]
            tries.append(start._replace(weights=np.append(at_points, start.weights)))
        if 1 < size <= 3:
            tries.append(_with_a_wide_one(survey, found[-1].components))
        behind = size > 2 and all(earlier.evidence < bar for earlier in found[-2:])
        if behind and ceiling - max(f.log_likelihood for f in found) < 2 * each * (size - 2):
            break
        found.append(max((fit.fitted(start, bar) for start in tries), key=lambda f: f.evidence))
        if behind and ceiling == np.inf and found[-1].evidence < found[-2].evidence:
            break
    found += many or _many(survey, points, max(found, key=lambda fit: fit.evidence))
    if len(points):
        found = _with_one_fewer(survey, found)
    best = max(fit.evidence for fit in found)
    return [fit for fit in found if fit.evidence > best - 2 * HOPELESS]


def _many(survey: Survey, points: Array, rival: Fitted) -> list[Fitted]:
    """A mixture that is too large for the search, if the rows have one that beats `rival`."""
    start = survey.remembered("many normals", lambda: many_normals(survey, rival))
    if start is None or not is_large(survey, len(start.means)):
        return []
    weights = np.append(np.full(len(points), start.weights.mean()), start.weights)
    fit = fit_by_em(survey, points, start._replace(weights=weights / weights.sum()))
    return [fit] if fit.evidence > rival.evidence else []


def is_large(survey: Survey, normals: int) -> bool:
    return normals * parameters_of_a_normal(survey.dimension) > MOST_PARAMETERS / 2


def refitted(survey: Survey, fit: Fitted, pseudo_count: float) -> Fitted:
    """The same mixture, with another pseudo-count on its points."""
    if is_large(survey, len(fit.components.means)):
        return fit_by_em(survey, fit.points, fit.components, pseudo_count)
    return MixtureFit(survey, fit.points, len(fit.components.means), pseudo_count).fitted(fit.components)


def _with_one_fewer(survey: Survey, found: list[Fitted]) -> list[Fitted]:
    """Try the best mixture without the normal that is most like a point, which merging keeps to the end."""
    best = max(found, key=lambda fit: fit.evidence)
    (weights, means, covs), points = best.components, best.points
    if not 1 < len(means) < 10:
        return found
    kept = (
        np.arange(len(means))
        != ((means - points[0]) ** 2 + covs.diagonal(axis1=1, axis2=2)).sum(axis=1).argmin()
    )
    at_points, of_normals = np.split(weights, [len(points)])
    start = Components(
        np.append(at_points + of_normals[~kept] / len(points), of_normals[kept]), means[kept], covs[kept]
    )
    fewer = MixtureFit(survey, points, len(means) - 1).fitted(start, best.evidence - HOPELESS)
    by_size = {
        len(fit.components.means): fit for fit in sorted([*found, fewer], key=lambda fit: fit.evidence)
    }
    return list(by_size.values())


def _starts(survey: Survey, points: Array) -> tuple[Array, dict[int, Components]]:
    """The points' weights, and the rest of the NPMLE as a mixture of each size."""
    prior = survey.atoms[0]
    heaviest = np.argsort(-prior.weights)[:MOST_ATOMS]
    atoms, weights = prior.points[heaviest], prior.weights[heaviest]
    noise = survey.noise_near(atoms)
    at_points = np.empty(len(points))
    for index, point in enumerate(survey.link.values(points)):
        taken = 0.9 * weights * np.exp(-(((atoms - point) / noise) ** 2).sum(axis=1))
        at_points[index], weights = taken.sum() + 1 / (survey.count + 10), weights - taken
    means, widths = survey.link.bumps(atoms, noise)
    mixture = Components(weights, means, np.eye(survey.dimension) * (0.4 * widths[:, None]) ** 2)
    chain = [mixture, *(merged for _, merged in merges(mixture, 0.3 * survey.scales[2] ** 2))]
    return at_points, {len(start.means): start for start in chain}


def _with_a_wide_one(survey: Survey, mixture: Components) -> Components:
    """Add a wide normal at the heaviest one's mean. This start finds heavy tails, which merging misses."""
    weights = mixture.weights[-len(mixture.means) :]
    heaviest = int(weights.argmax())
    covs = mixture.covs.copy()
    covs[heaviest] *= 0.6
    wide = 3 * mixture.covs.max(axis=0) * np.eye(survey.dimension) + np.diag(survey.scales[2] ** 2)
    means = np.concatenate([mixture.means, mixture.means[[heaviest]]])
    return Components(
        np.append(mixture.weights, 0.1 * weights.sum()), means, np.concatenate([covs, wide[None]])
    )
