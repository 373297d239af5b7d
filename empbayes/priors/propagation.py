"""Independent priors under correlated errors, by expectation propagation (Minka 2001).

The exact posterior sums over every combination of the coordinates' components. Instead each coordinate gets
the estimate and error that it has when a normal approximates every other coordinate's prior, and those
normals are tuned to match the moments that result.
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.kernels.gaussian import LOG_2_PI, Dense
from empbayes.kernels.normal import EXACT, NormalLikelihood

ROUNDS = 8
DAMPING = 0.7  # the share of each update that is taken, since undamped updates can oscillate
WIDEST = 30.0  # caps an approximation's variance over the noise's, where the moments imply a negative one


def decoupled(
    rows: NormalLikelihood, moments: Callable[[NormalLikelihood], tuple[Array, Array]]
) -> tuple[NormalLikelihood, Tensor]:
    """Approximate the rows by ones with independent errors, with a correction to their log marginals.

    `moments` gives the posterior means and variances of such rows.
    """
    rows = rows.double()
    noisy = (rows.seen * (rows.variances != EXACT)).expand_as(rows.y)
    coupled, seen = replace(rows, mask=noisy.contiguous()), noisy > 0
    y, noise = rows.y, torch.where(seen, rows.variances, 1)
    precision, shift = torch.zeros_like(y), torch.zeros_like(y)
    for step in range(ROUNDS):
        mean, variance = map(rows.tensor, moments(NormalLikelihood(y, noise, noisy)))
        wanted = (noise / variance - 1).clamp(1 / WIDEST, 1e6) / noise
        share = DAMPING if step else 1.0
        precision = precision.lerp(wanted, share)
        shift = shift.lerp(wanted * mean + (mean - y) / noise, share)
        centres, widths = shift / precision, 1 / precision
        score, information, log_marginal = _under_normals(coupled, centres, widths)
        information = torch.where(seen, information, 1)
        y = torch.where(seen, centres + score / information, rows.y)
        noise = torch.where(seen, torch.maximum(1 / information - widths, 1e-12 * widths), 1)
    apart = (seen * (LOG_2_PI - information.log() + score**2 / information)).sum(dim=1)
    return NormalLikelihood(y, noise, noisy), log_marginal + 0.5 * apart


def _under_normals(rows: NormalLikelihood, centres: Tensor, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's score, diagonal information and log marginal under the normal approximations."""
    parts, start = [], 0
    for piece in rows.pieces(rows.dimension**2):
        own, start = slice(start, start + len(piece)), start + len(piece)
        found = Dense(piece, centres[None, own], torch.diag_embed(widths[None, own]))
        parts.append(
            (found.score[0], found.information[0].diagonal(dim1=1, dim2=2).clone(), found.log_marginal[0])
        )
    score, information, log_marginal = map(torch.cat, zip(*parts, strict=True))
    return score, information, log_marginal
