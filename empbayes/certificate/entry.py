"""Check a request for a certificate, and hand it to the branch and bound."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch

from empbayes._base.arrays import check_number, refuse
from empbayes._base.threads import single_threaded_libraries
from empbayes.certificate.branching import Bracket, bracket
from empbayes.solver.settings import MIN_TOL

if TYPE_CHECKING:
    from empbayes.fitting.result import Fit


def bracket_gap(fit: Fit, tol: float, max_seconds: float | None) -> Bracket:
    check_number("tol", tol, lambda v: MIN_TOL <= v <= 1, f"a number from {MIN_TOL} to 1")
    if max_seconds is not None:
        check_number("max_seconds", max_seconds, lambda v: v > 0, "a number above zero")
    data, prior = fit.data, fit.prior
    data.check_prior_shape(prior.shape)
    rows, support = data.to_fit(), data.kernel.theta_box(prior.points.shape[1])
    settings = fit.model.settings
    with single_threaded_libraries(settings.threads, settings.device):
        enclosure = data.kernel.enclosure(rows, torch.device(settings.device))
        fault, advice = "is outside the kernel's support", "Move or drop that atom."
        refuse(~support.holds(prior.points), "atoms", fault, advice)
        return bracket(enclosure, rows.weights, prior, fit.bounds or support, tol, max_seconds or math.inf)
