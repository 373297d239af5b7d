"""Nodes and volumes for integrating a density that is near the standard normal."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array

PANEL_NODES, PANEL_LENGTHS = np.polynomial.legendre.leggauss(5)


class Rule(NamedTuple):
    nodes: Tensor  # (d, Q)
    log_volumes: Tensor  # (Q,), over (2π)^(d/2)
    powers: Tensor  # (1 + d + d², Q): the nodes' products of degree zero, one and two


@cache
def sinh_rule(dimension: int, count: int, reach: float, device: torch.device) -> Rule:
    """The trapezoid rule in t up to `reach`, with nodes at sinh t. They follow skewed and heavy tails."""
    t, step = np.linspace(-reach, reach, count, retstep=True)
    return _product(np.sinh(t), np.log(step * np.cosh(t) / math.sqrt(2 * math.pi)), dimension, device)


@cache
def hermite_rule(dimension: int, count: int, device: torch.device) -> Rule:
    """The Gauss–Hermite rule, which needs the fewest nodes where the density is nearly normal."""
    nodes, shares = np.polynomial.hermite_e.hermegauss(count)
    return _product(nodes, np.log(shares / shares.sum()) + nodes**2 / 2, dimension, device)


def _product(nodes: Array, log_lengths: Array, dimension: int, device: torch.device) -> Rule:
    index = np.indices((len(nodes),) * dimension).reshape(dimension, -1)
    z = nodes[index]
    parts = z, log_lengths[index].sum(axis=0), np.vstack([np.ones(z.shape[1]), z, *(z[:, None] * z)])
    with torch.inference_mode(False):  # they outlive this call
        return Rule(*(torch.tensor(part, device=device) for part in parts))


def panels(peaks: Sequence[tuple[Tensor, Tensor, tuple[float, ...]]]) -> tuple[Tensor, Tensor]:
    """On a line, Gauss–Legendre nodes (Q, K, n) between edges around several peaks, and their log volumes.

    Each peak is a centre, a width, and the edges in widths to either side. Panels follow a kink at a centre,
    and both modes of a heavy-tailed outlier.
    """
    edges = [
        centre + width * centre.new_tensor([*steps, 0, *(-step for step in steps)])[:, None, None]
        for centre, width, steps in peaks
    ]
    ends = torch.cat([part.expand(-1, *edges[0].shape[1:]) for part in edges]).sort(dim=0).values
    half = ends.diff(dim=0) / 2
    nodes, lengths = (ends.new_tensor(part)[:, None, None, None] for part in (PANEL_NODES, PANEL_LENGTHS))
    log_volumes = half.log() + (lengths / math.sqrt(2 * math.pi)).log()
    return (ends[:-1] + half * (1 + nodes)).flatten(0, 1), log_volumes.flatten(0, 1)
