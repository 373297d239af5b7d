"""Independent coordinates, each with a prior learned as for a single number."""

import numpy as np

import empbayes as eb
from empbayes.data import shared
from empbayes.kernels import coordinate_of
from empbayes.numerics import Box, em_weights
from empbayes.priors import ProductPrior
from empbayes.registry import check_flag
from empbayes_plugins.priors.mixtures import Mixtures

MOST_POOLED = 1_000_000  # the most values, over all coordinates, that a shared prior is learned from


class Product(eb.PriorFamily):
    """A product of priors on a line: one for all the coordinates if `shared`, else one for each."""

    def __init__(self, shared: bool = False) -> None:
        check_flag("shared", shared)
        self.shared = shared

    def applies(self, survey: eb.Survey) -> bool:
        return not self.shared or _alike(survey)

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        if survey.dimension == 1:
            return Mixtures().learn(survey)
        kernel = survey.problem.kernel
        if self.shared:
            part, choice = Mixtures().learn(_pooled(survey))
            return ProductPrior([part] * survey.dimension, kernel), f"for every coordinate, {choice}"
        parts = [Mixtures().learn(survey.coordinate(axis))[0] for axis in range(survey.dimension)]
        return ProductPrior(parts, kernel), "a prior of its own for each coordinate"

    def sketch(self, survey: eb.Survey) -> eb.Prior:
        if self.shared:
            return super().sketch(survey)
        parts = [_on_grid(survey.coordinate(axis)) for axis in range(survey.dimension)]
        return ProductPrior(parts, survey.problem.kernel)


def _alike(survey: eb.Survey) -> bool:
    box = survey.problem.box
    return all((each == each[0]).all() for each in (box.low, box.high, survey.null) if each is not None)


def _pooled(survey: eb.Survey) -> eb.Survey:
    """All the coordinates' values as one column."""
    if not _alike(survey):
        raise eb.InputError("A shared prior needs the same bounds and null for every coordinate.")
    problem, rows = survey.problem, survey.at_most(MOST_POOLED // survey.dimension)
    kernels, parts, seen = zip(
        *(coordinate_of(problem.kernel, rows, a) for a in range(survey.dimension)), strict=True
    )
    columns = {
        name: shared(np.concatenate([np.resize(p.columns[name], (len(rows), *one.shape[1:])) for p in parts]))
        for name, one in parts[0].columns.items()
    }
    pooled = eb.Rows(np.concatenate([p.y for p in parts]), columns, np.tile(rows.weights, len(parts)))
    box, null = (
        Box(problem.box.low[:1], problem.box.high[:1]),
        None if survey.null is None else survey.null[:1],
    )
    return survey.another(kernels[0], pooled.take(np.concatenate(seen)), box, (), null)


def _on_grid(survey: eb.Survey) -> eb.Prior:
    """Normals along the line and at several scales about its centre, weighted by a few steps of EM."""
    centre, spread, noise = (float(part[0]) for part in survey.scales)
    values = survey.link.bumps(survey.problem.box.clip(survey.rows.centres), survey.rows.widths)[0]
    along = np.linspace(np.quantile(values, 0.003), np.quantile(values, 0.997), 16)
    scales = np.geomspace(0.1 * noise, 3 * spread, 8)
    means = np.append(along, np.full(len(scales), centre))[:, None]
    covs = (
        np.append(np.full(len(along), 0.5 * (along[1] - along[0]) + 0.1 * noise), scales)[:, None, None] ** 2
    )
    terms = survey.convolve(means, covs).log_marginal.cpu().numpy()
    likelihoods = np.exp(np.maximum(terms - terms.max(axis=0), -100))
    return survey.prior(em_weights(likelihoods, survey.rows.weights, 60, 0.01), means, covs)
