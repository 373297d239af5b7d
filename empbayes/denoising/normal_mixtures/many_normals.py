"""Mixtures with too many normals for Newton's method, as hundreds of distinct clusters need. EM fits them."""

import math

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes.denoising.normal_mixtures.merging import merges
from empbayes.denoising.normal_mixtures.mixture_fit import Components, Fitted, parameters_of_a_normal
from empbayes.denoising.survey import Survey
from empbayes.kernels.general import likelihood_of
from empbayes.numerics.cells import cell_labels, cell_means
from empbayes.numerics.sums import log_sum

FEWEST_CELLS = 40  # rows that fill fewer are served by the small mixtures
MOST_PAIRS = 30_000_000  # of a cell and a row, which bounds the memory
TESTED_ROWS, STEPS = 500, 4


def many_normals(survey: Survey, rival: Fitted) -> Components | None:
    """A start with a normal for each cluster of rows, if a histogram predicts better than `rival`."""
    rows, problem = survey.rows, survey.problem
    centres, widths = survey.link.bumps(problem.box.clip(rows.centres), rows.widths)
    # Cells are laid out from the mean, so that mirrored rows get mirrored cells.
    scales = np.rint(np.log2(widths / survey.scales[2]))
    places = (centres - np.average(centres, 0, rows.weights)) / (2 * np.exp2(scales) * survey.scales[2])
    labels = cell_labels(np.hstack(np.broadcast_arrays(scales, np.rint(places))))
    if not FEWEST_CELLS < labels.max() < min(MOST_PAIRS / len(rows), survey.count / 3):
        return None
    counts, mean = cell_means(labels, rows.weights)
    means, sds = (np.column_stack([mean(column) for column in part.T]) for part in (centres, widths))
    tested = np.searchsorted(
        rows.weights.cumsum(), (np.arange(TESTED_ROWS) + 0.5) * survey.count / TESTED_ROWS
    )
    likelihood = likelihood_of(problem.kernel, rows.take(tested), problem.device)
    at_cells = (
        likelihood.at_atoms(torch.tensor(survey.link.values(means), device=problem.device)).cpu().numpy()
    )
    others = (
        np.maximum(counts[:, None] - (np.arange(len(counts))[:, None] == labels[tested]), 0) / survey.count
    )
    ratios = (others * np.exp((at_cells - rival.log_marginal[tested]).clip(-100, 100))).sum(axis=0)
    gains = np.log(0.9 * ratios + 0.1)
    if gains.mean() < 3 * gains.std() / math.sqrt(min(TESTED_ROWS, survey.count)):
        return None
    start = Components(counts / survey.count, means, np.eye(survey.dimension) * (0.3 * sds[:, None]) ** 2)
    mixture = fit_by_em(survey, means[:0], start).components
    for loss, merged in merges(mixture, survey.scales[2] ** 2):
        if loss * survey.count > _cost(survey):
            break
        mixture = merged
    return mixture


def _cost(survey: Survey) -> float:
    """The evidence that one normal costs, by the Bayesian information criterion."""
    return parameters_of_a_normal(survey.dimension) * math.log(survey.count) / 2


def fit_by_em(survey: Survey, points: Array, start: Components, pseudo_count: float = 1.0) -> Fitted:
    """The means take scoring steps, since EM's are slow for normals that are narrower than the noise."""
    (weights, means, covs), rows, hint = start, survey.rows.weights, None
    counts = np.append(np.full(len(points), pseudo_count - 1), np.zeros(len(means))) + 0.01
    for step in range(STEPS + 1):
        survey.bar.tick()
        found = survey.convolve(means, covs, hint)
        terms = torch.cat([survey.at_points(points), found.log_marginal])
        terms += terms.new_tensor(np.log(weights))[:, None]
        log_marginal = log_sum(terms)
        shares = terms.sub_(log_marginal).clamp_(min=-100).exp_()
        if step == STEPS:
            break
        held, hint = shares * shares.new_tensor(rows), found.hint
        totals, own = held.sum(dim=1).cpu().numpy(), held[len(points) :]
        weighted = found.score * own
        score, squares = (
            weighted.sum(dim=2).T.cpu().numpy(),
            (weighted.transpose(0, 1) @ found.score.permute(1, 2, 0)).cpu().numpy(),
        )
        information = (found.information * own).sum(dim=3).permute(2, 0, 1).cpu().numpy()
        inverse, sizes = np.linalg.pinv(information, hermitian=True), totals[len(points) :, None, None]
        # Under heavy tails the information can be negative, and then EM's own step is the safe one.
        definite = (np.linalg.eigvalsh(information)[:, :1] > 0)[:, :, None]
        means = means + (np.where(definite, inverse, covs / sizes) @ score[:, :, None])[:, :, 0]
        covs = covs + covs @ (squares - information) @ covs / (sizes + 1)
        weights = (totals + counts) / (totals + counts).sum()
    log_likelihood = float(log_marginal.cpu().numpy() @ rows)
    evidence = log_likelihood - len(means) * _cost(survey)
    normals = shares[len(points) :].cpu().numpy()
    return Fitted(
        points,
        Components(weights, means, covs),
        log_likelihood,
        evidence,
        log_marginal.cpu().numpy(),
        normals,
    )
