"""Check a request for a certificate, and hand it to the branch and bound."""

import math

import torch

from empbayes._base.arrays import check_number, refuse
from empbayes._base.errors import InputError
from empbayes._base.threads import single_threaded_libraries
from empbayes.certificate.branching import Bracket, bracket
from empbayes.certificate.counts import CountEnclosure
from empbayes.certificate.enclosure import Enclosure
from empbayes.certificate.normal import normal_enclosure
from empbayes.data import Rows
from empbayes.kernels import CountKernel, Kernel, NormalNoise
from empbayes.kernels.dataset import Dataset
from empbayes.numerics import Box
from empbayes.priors import DiscretePrior
from empbayes.solver.settings import MIN_TOL, Settings


def bracket_gap(
    data: Dataset,
    prior: DiscretePrior,
    bounds: Box | None,
    settings: Settings,
    tol: float,
    max_seconds: float | None,
) -> Bracket:
    check_number("tol", tol, lambda v: MIN_TOL <= v <= 1, f"a number from {MIN_TOL} to 1")
    if max_seconds is not None:
        check_number("max_seconds", max_seconds, lambda v: v > 0, "a number above zero")
    data.check_prior_shape(prior.shape)
    rows, support = data.to_fit(), data.kernel.theta_box(prior.points.shape[1])
    with single_threaded_libraries(settings.threads, settings.device):
        enclosure = enclosure_of(data.kernel, rows, torch.device(settings.device))
        fault, advice = "is outside the kernel's support", "Move or drop that atom."
        refuse(~support.holds(prior.points), "atoms", fault, advice)
        return bracket(enclosure, rows.weights, prior, bounds or support, tol, max_seconds or math.inf)


def enclosure_of(kernel: Kernel, rows: Rows, device: torch.device) -> Enclosure:
    if isinstance(kernel, NormalNoise):
        return normal_enclosure(rows, device)
    if isinstance(kernel, CountKernel) and kernel.is_certifiable:
        return CountEnclosure(kernel, rows, device)
    raise InputError(
        "certify() has no bounds for this kernel. It takes normal noise in up to three dimensions, and "
        "poisson, binomial or negative_binomial counts in one. Use fit.gap, which comes from a search."
    )
