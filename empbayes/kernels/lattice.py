"""Marginals on a line from one set of nodes for all the rows and components, where a likelihood is costly.

The trapezoid rule converges so fast that halving its step squares the error twice. So the nodes are enough
once every other one alone nearly gives the same sum. If they never are, each row gets its own after all.
"""

import math

import torch
from torch import Tensor

from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.quadrature import Quadrature
from empbayes.kernels.rules import hermite_rule

STEP, MOST_HALVINGS = 0.11, 2  # the nodes are centre + stretch × sinh(t), with t this far apart at first
FAINT, SPREADS = 1e-3, 6.0  # they reach this many sds beyond each component with more than this weight
STRETCH, LEAST_REACH = 1.3, 3.0  # in sds of the prior's densest part; and in t
LARGEST_SHARE = 0.5  # of a row's sum that one node may have
DISAGREEMENT = 0.15  # allowed between the two halves of the nodes
NARROW, OWN_NODES = 0.9, 7  # a component with an sd below this many steps gets nodes of its own


class SharedNodes(Quadrature):
    def log_terms(self, means: Tensor, covs: Tensor, log_weights: Tensor, points: int = 0) -> Tensor:
        found = self._on_lattice(
            means[points:, 0].double(), covs[points:, 0, 0].double().sqrt(), log_weights[points:]
        )
        if found is None:
            return super().log_terms(means, covs, log_weights, points)
        at_points = (
            [super().log_terms(means[:points], covs[:points], log_weights[:points], points)] if points else []
        )
        return torch.cat([*at_points, found])

    def _at(self, u: Tensor) -> Tensor:
        return self._likelihood.on_line(self._link, u.view(1, -1, 1)).clamp(min=IMPOSSIBLE)

    def _on_lattice(self, means: Tensor, sds: Tensor, log_weights: Tensor) -> Tensor | None:
        if not (main := log_weights > math.log(FAINT)).any():
            return None
        with torch.no_grad():
            shares = (log_weights - sds.log() / 2).softmax(dim=0) * main
            centre = shares @ means / shares.sum()
            stretch = STRETCH * shares @ torch.hypot(sds, means - centre) / shares.sum()
            reach = float(
                (((means - centre).abs() + SPREADS * sds)[main].max() / stretch)
                .asinh()
                .clamp(min=LEAST_REACH)
            )
        values, count = None, math.ceil(reach / STEP)
        for halving in range(MOST_HALVINGS + 1):
            step = STEP / 2**halving
            t = step * torch.arange(-count * 2**halving, count * 2**halving + 1).to(means)
            u, lengths = centre + stretch * t.sinh(), stretch * step * t.cosh()
            new = self._at(u if values is None else u[1::2].contiguous())
            values = (
                new
                if values is None
                else torch.cat([torch.stack([values[:-1], new], dim=1).flatten(0, 1), values[-1:]])
            )
            wide = (
                sds
                > NARROW * lengths[torch.searchsorted(u, means.detach().contiguous()).clamp(max=len(u) - 1)]
            )
            z = (u - means[:, None]) / sds[:, None]
            masses = (
                (-z.square().clamp(max=1400) / 2).exp() * (lengths / math.sqrt(2 * math.pi)) / sds[:, None]
            )
            top = values.detach().amax(dim=0)
            ratios = (values - top).clamp(min=-600).exp()
            if (wide & main).any() and _is_resolved((log_weights.exp() * wide) @ masses, ratios):
                break
        else:
            return None
        terms = (masses @ ratios + 1e-300).log() + top
        if not wide.all():
            rule, narrow = hermite_rule(1, OWN_NODES, means.device), torch.nonzero(~wide)[:, 0]
            own = self._at((means[narrow, None] + sds[narrow, None] * rule.nodes).flatten())
            log_shares = rule.log_volumes - rule.nodes[0] ** 2 / 2
            terms = terms.index_copy(
                0, narrow, (own.view(len(narrow), OWN_NODES, -1) + log_shares[:, None]).logsumexp(dim=1)
            )
        found: Tensor = terms + log_weights[:, None]
        return found


@torch.no_grad()
def _is_resolved(masses: Tensor, ratios: Tensor) -> bool:
    parts = masses[:, None] * ratios
    total = parts.sum(dim=0)
    agrees = (2 * parts[::2].sum(dim=0) - total).abs() < DISAGREEMENT * total
    return bool((agrees & (parts.amax(dim=0) < LARGEST_SHARE * total)).all())
