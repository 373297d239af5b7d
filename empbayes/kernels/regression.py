"""Units whose observations have a linear predictor, with coefficients that all the units share.

Every derivative is then one in the predictor times columns of the designs, which is far quicker than
autograd.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index
from empbayes.data import Rows
from empbayes.kernels.linear_predictor import DESIGN, OFFSET, LinearPredictor, OnLine
from empbayes.kernels.units import Gathered, Units, UnitSlopes, summed
from empbayes.numerics import Link

FIXED = "fixed design"  # a column of the observations, whose coefficients come first among the free numbers


class RegressionUnits(Units):
    """The other shared parameters, such as an error or a dispersion, are each one number."""

    kernel: LinearPredictor

    def start(self, rows: Rows) -> Array | None:
        return np.zeros((len(rows), self.kernel.dimension)) if self.log_concave and self.smooth else None

    def _predictor(self, columns: Mapping[str, Tensor], theta: Tensor, free: Tensor) -> Tensor:
        fixed = columns[FIXED]
        shift = fixed @ free[: fixed.shape[2]] + columns.get(OFFSET, 0)
        own = theta.reshape(*theta.shape[:2], *self.kernel.theta_shape(self.observations.y))
        values: Tensor = self.kernel.predictor(own, columns.get(DESIGN), shift)
        return values

    def _keywords(self, columns: Mapping[str, Tensor], others: Tensor) -> dict[str, Tensor]:
        own = {name: values for name, values in columns.items() if name not in (FIXED, DESIGN, OFFSET)}
        return own | self.shared.keywords(others)

    @property
    def _has_closed_form(self) -> bool:
        return isinstance(self.kernel.kernel, OnLine) and self.log_concave and not self.shared.labels

    def _gather(self, units: Index, device: torch.device) -> Gathered:
        seen = super()._gather(units, device)
        if not self._has_closed_form:
            return seen
        constants = self.kernel.line_constant(seen.y, self._keywords(seen.columns, seen.y[:0, 0]))
        return seen._replace(constant=seen.totals(constants).T)

    def _each(self, seen: Gathered, theta: Tensor, free: Tensor) -> Tensor:
        u = self._predictor(seen.columns, seen.spread(theta), free)
        keywords = self._keywords(seen.columns, free[seen.columns[FIXED].shape[2] :])
        if self._has_closed_form and isinstance(inner := self.kernel.kernel, OnLine):
            return summed(inner.on_line(seen.y, u, **keywords), seen.y, len(theta))
        return summed(self.kernel.at_predictor(seen.y, u, keywords), seen.y, len(theta))

    def _elementwise(
        self, seen: Gathered, theta: Tensor, whole: bool
    ) -> tuple[list[Tensor], list[list[Tensor]]]:
        """Each observation's derivatives in its predictor and, if `whole`, in the other shared parameters."""
        free, inner = seen.y.new_tensor(self.free), self.kernel.kernel
        u, others = (
            self._predictor(seen.columns, seen.spread(theta), free),
            free[seen.columns[FIXED].shape[2] :],
        )
        if self._has_closed_form and isinstance(inner, OnLine):
            first, second = inner.line_derivatives(seen.y, u, **self._keywords(seen.columns, others))
            return [first], [[second]]
        with torch.enable_grad():
            others = others[:, None, None].expand(-1, *u.shape) if whole else others
            inputs = [u.requires_grad_(), *([others := others.clone().requires_grad_()] if whole else [])]

            def gradient(values: Tensor, keep: bool) -> list[Tensor]:
                if not values.requires_grad:
                    return [0 * u] * (1 + whole * len(others))
                found = torch.autograd.grad(values.sum(), inputs, None, True, keep, materialize_grads=True)
                return [found[0], *(found[1] if whole else ())]

            firsts = gradient(self.kernel.at_predictor(seen.y, u, self._keywords(seen.columns, others)), True)
            seconds = [
                [part.detach().nan_to_num(0, 0, 0) for part in gradient(each, False)] for each in firsts
            ]
        return [part.detach().nan_to_num(0, 0, 0) for part in firsts], seconds

    def _random(self, seen: Gathered) -> list[Tensor | None]:
        """The columns of the design, with None for an intercept."""
        design = seen.columns.get(DESIGN)
        return [design] if design is None or design.ndim < 3 else list(design.unbind(2))

    def derivatives(self, y: Tensor, theta: Tensor) -> Any:
        seen = self._observed(y)
        ((first,), ((second,),)), random = self._elementwise(seen, theta, False), self._random(seen)
        gradient = [_totals(seen, first, a) for a in random]
        hessian = [[_totals(seen, second, a, b) for b in random] for a in random]
        return (gradient, hessian) if self.shape else (gradient[0], hessian[0][0])

    def slopes(self, u: Tensor, link: Link, weights: Tensor) -> UnitSlopes:
        if not link.is_identity:
            return super().slopes(u, link, weights)
        seen = self._gathered
        assert seen is not None
        (firsts, seconds), random = self._elementwise(seen, u.permute(1, 2, 0), True), self._random(seen)
        fixed, ones = seen.columns[FIXED][:, 0].expand(len(seen.y), -1), seen.y.new_ones(len(seen.y), 1)
        # Each parameter acts through one of the elementwise derivatives, times one column.
        terms = [(0, column) for column in (*random, *fixed.T[:, :, None])]
        terms += [(kind, None) for kind in range(1, len(firsts))]
        scores = torch.stack([_totals(seen, firsts[kind], column) for kind, column in terms])
        mixed = [[_totals(seen, seconds[0][kind], own, column) for kind, column in terms] for own in random]
        spread, designs = seen.spread(weights).expand(len(seen.y), -1), [fixed, *[ones] * (len(firsts) - 1)]
        blocks = [
            [(a.T * torch.linalg.vecdot(second, spread)) @ b for b, second in zip(designs, row, strict=True)]
            for a, row in zip(designs, seconds, strict=True)
        ]
        shared = torch.cat([torch.cat(row, dim=1) for row in blocks])
        return UnitSlopes(scores, torch.stack([torch.stack(row) for row in mixed]).mul_(weights), shared)

    def means(self, columns: Mapping[str, Tensor], theta: Tensor) -> Tensor:
        free = theta.new_tensor(self.free)
        inner = self.kernel.link.along(0, self._predictor(columns, theta, free))
        return self.kernel.kernel.mean(inner, **self._keywords(columns, free[columns[FIXED].shape[2] :]))


def _totals(seen: Gathered, values: Tensor, *columns: Tensor | None) -> Tensor:
    """(points, units): the units' sums of values times columns."""
    for column in columns:
        values = values if column is None else values * column
    return seen.totals(values).T
