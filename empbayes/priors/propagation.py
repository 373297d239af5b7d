"""Independent priors under correlated errors, by expectation propagation (Minka 2001).

The exact posterior sums over every combination of the coordinates' components. Instead each coordinate gets
the estimate and error that it has when a normal stands in for every other coordinate's prior, and those
normals are tuned to match the moments that result.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.kernels.gaussian import LOG_2_PI, inverted_where_seen, times
from empbayes.kernels.normal_noise import Table

ROUNDS = 8
DAMPING = 0.7
WIDEST = 30.0  # a stand-in's variance over the noise's, where the moments would ask for a negative one


def decoupled(
    table: Table, moments: Callable[[Array, Array], tuple[Array, Array]]
) -> tuple[Array, Array, Tensor]:
    """Independent y and se that stand for the rows, and what the coordinates' log marginals then lack.

    `moments` gives the posterior means and variances for an independent y and se.
    """
    seen = table.seen.expand_as(table.y) > 0
    y, noise = table.y, torch.where(seen, table.variances, 1)
    precision, shift = torch.zeros_like(y), torch.zeros_like(y)

    def arrays() -> tuple[Array, Array]:
        return y.cpu().numpy(), torch.where(seen, noise.sqrt(), torch.inf).cpu().numpy()

    for step in range(ROUNDS):
        mean, variance = map(table.tensor, moments(*arrays()))
        wanted = (noise / variance - 1).clamp(1 / WIDEST, 1e6) / noise
        share = DAMPING if step else 1.0
        precision = precision.lerp(wanted, share)
        shift = shift.lerp(wanted * mean + (mean - y) / noise, share)
        centres, widths = shift / precision, 1 / precision
        pull, stiffness, log_det = _coupled(table, centres, widths)
        stiffness = torch.where(seen, stiffness, 1)
        y = torch.where(seen, centres + pull / stiffness, table.y)
        noise = torch.where(seen, torch.maximum(1 / stiffness - widths, 1e-12 * widths), 1)
    apart = (seen * (LOG_2_PI - stiffness.log() + pull**2 / stiffness)).sum(dim=1)
    return *arrays(), 0.5 * (apart - log_det - (pull * (table.y - centres)).sum(dim=1))


def _coupled(table: Table, centres: Tensor, widths: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Under the stand-ins: each row's pull, the diagonal of its stiffness, and its log-determinant."""
    found, start = [], 0
    for piece in table.pieces(table.dimension**2):
        assert piece.covs is not None
        own, start = slice(start, start + len(piece)), start + len(piece)
        inverse, log_det = inverted_where_seen(piece.covs + torch.diag_embed(widths[own]), piece.seen)
        found.append(
            (times(inverse, piece.y - centres[own]), inverse.diagonal(dim1=1, dim2=2).clone(), log_det)
        )
    pull, stiffness, log_det = map(torch.cat, zip(*found, strict=True))
    return pull, stiffness, log_det
