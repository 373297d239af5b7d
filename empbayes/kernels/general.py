"""The likelihoods of rows under any kernel, from checked arrays or from tensors that carry gradients."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Index, Mask
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel, by_atoms
from empbayes.kernels.block import IMPOSSIBLE
from empbayes.kernels.capabilities import NormalNoise, ProjectedNoise, StudentNoise, coordinate_of
from empbayes.kernels.evaluator import TINY, Evaluator
from empbayes.kernels.framed import LOCATION, SCALE, Framed
from empbayes.kernels.independent import Independent
from empbayes.kernels.likelihood import Convolver, Likelihood
from empbayes.kernels.locating import located
from empbayes.kernels.normal import ClosedForm, NormalLikelihood
from empbayes.kernels.pairwise import block_of
from empbayes.numerics import Link
from empbayes.numerics.box import inset

MOST_DF = 1e8  # infinite degrees of freedom count as this many


def likelihood_of(kernel: Kernel, rows: Rows, device: torch.device, seen: Mask | None = None) -> Likelihood:
    """The likelihood of checked rows. It is flat for a row that is not `seen`."""
    if isinstance(kernel, Framed):
        location, scale = (torch.tensor(rows.columns[name], device=device) for name in (LOCATION, SCALE))
        return likelihood_of(kernel.kernel, kernel.unframed(rows), device, seen).shifted(
            location, scale, kernel.link
        )
    form = NormalLikelihood.of if isinstance(kernel, NormalNoise) else CheckedLikelihood
    return form(kernel, rows, device, seen)


def likelihood_of_tensors(kernel: Kernel, y: Tensor, columns: Mapping[str, Tensor]) -> Likelihood:
    """The likelihood of a user's tensors. Each column is a number, or has a first axis for the rows."""
    if isinstance(kernel, NormalNoise):
        return NormalLikelihood.of_tensors(y, columns)
    # Counts and quadrature cancel large numbers, which float32 cannot.
    return TensorLikelihood(kernel, y.double(), {name: values.double() for name, values in columns.items()})


def as_arrays(kernel: Kernel, columns: Mapping[str, Tensor]) -> dict[str, Array]:
    """Convert tensor columns for `Kernel.check`. A shared covariance is kept once, to be factored once."""
    return {
        name: (values[0] if _is_shared_matrix(kernel, values) else values)
        .detach()
        .cpu()
        .numpy()
        .astype(np.float64)
        for name, values in columns.items()
    }


def _is_shared_matrix(kernel: Kernel, values: Tensor) -> bool:
    return values.ndim == 3 and values.stride(0) == 0 and isinstance(kernel, NormalNoise)


class KernelLikelihood(Likelihood):
    def __init__(self, kernel: Kernel, y: Array | Tensor, device: torch.device) -> None:
        self._kernel, self._count, self._shape = kernel, len(y), kernel.theta_shape(y)
        self.dimension, self.device = math.prod(self._shape), device
        self.is_smooth, self.is_log_concave = bool(kernel.smooth), kernel.log_concave

    def __len__(self) -> int:
        return self._count

    @cached_property
    def link(self) -> Link:
        return Link(self._kernel.theta_box(self.dimension))

    @property
    def _student_parts(self) -> list[StudentNoise]:
        """One for each coordinate, or none unless they all have Student's t noise."""
        parts = self._kernel.parts if isinstance(self._kernel, Independent) else ()
        found: list[StudentNoise] = [part for part in parts if isinstance(part, StudentNoise)]
        return found if len(found) == len(parts) else []

    def convolver(self, link: Link) -> Convolver:
        if link.is_identity and isinstance(self._kernel, ProjectedNoise) and (normal := self.as_normal()):
            return ClosedForm(normal, link)
        return super().convolver(link)

    def _inside(self, theta: Tensor) -> Tensor:
        """Reshape theta, and move it just off the edge of the support, where many densities are undefined."""
        if not self.link.is_identity:
            box = inset(self.link.box, TINY)
            theta = theta.clamp(theta.new_tensor(box.low), theta.new_tensor(box.high))
        return theta.reshape(*theta.shape[:2], *self._shape)


class CheckedLikelihood(KernelLikelihood):
    def __init__(self, kernel: Kernel, rows: Rows, device: torch.device, seen: Mask | None = None) -> None:
        super().__init__(kernel, rows.y, device)
        self._rows, self._seen = rows, seen

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._kernel, self._rows, self.device)

    def _where_seen(self, values: Tensor) -> Tensor:
        return (
            values
            if self._seen is None
            else values.masked_fill(torch.tensor(~self._seen, device=self.device), 0)
        )

    def log_prob(self, theta: Tensor) -> Tensor:
        values = self._evaluator.log_prob(self._inside(theta))
        return self._where_seen(values.nan_to_num(IMPOSSIBLE, None, IMPOSSIBLE))

    def at_atoms(self, atoms: Tensor) -> Tensor:
        if atoms.requires_grad:
            return super().at_atoms(atoms)
        return self._where_seen(block_of(self._kernel, self._rows, self.device).log_prob(atoms.cpu().numpy()))

    def bumps(self, link: Link) -> tuple[Array, Array]:
        rows = self._rows = located(self._kernel, self._rows, link.box, self.device)
        centres, widths = link.bumps(rows.centres, rows.widths)
        return centres, widths if self._seen is None else np.where(self._seen[:, None], widths, np.inf)

    def curvatures(self) -> Array | None:
        return self._rows.curvatures

    def as_normal(self) -> NormalLikelihood | None:
        kernel, rows, device = self._kernel, self._rows, self.device
        if isinstance(kernel, ProjectedNoise):
            se, corr, projection = kernel.projected_noise(rows)
            normal = NormalLikelihood.of_arrays(rows, se, corr, device, self._seen)
            return replace(normal, projection=normal.tensor(projection))
        if not self._student_parts:
            return None
        se, df = np.empty((2, *rows.y.shape))
        for axis, part in enumerate(self._student_parts):
            _, own, seen = coordinate_of(kernel, rows, axis)
            se[:, axis], df[:, axis] = part.student_noise(own.columns)
            se[~seen, axis] = np.inf
        normal = NormalLikelihood.of_arrays(rows, se, None, device, self._seen)
        return replace(normal, df=normal.tensor(np.fmin(df, MOST_DF)))

    def take(self, index: Index) -> Likelihood:
        seen = None if self._seen is None else self._seen[index]
        return CheckedLikelihood(self._kernel, self._rows.take(index), self.device, seen)

    def coordinate(self, axis: int) -> Likelihood:
        kernel, rows, seen = coordinate_of(self._kernel, self._rows, axis)
        seen = seen if self._seen is None else seen & self._seen
        if not seen.any():  # the kernel may be unable to take such rows' values
            return NormalLikelihood.blank(len(self), 1, self.device)
        return likelihood_of(kernel, rows, self.device, None if seen.all() else seen)


class TensorLikelihood(KernelLikelihood):
    def __init__(self, kernel: Kernel, y: Tensor, columns: Mapping[str, Tensor]) -> None:
        super().__init__(kernel, y, y.device)
        self._y, self._columns = y, columns

    @cached_property
    def _checked(self) -> Likelihood:
        rows = self._kernel.check(self._y.detach().cpu().numpy(), as_arrays(self._kernel, self._columns))
        return CheckedLikelihood(self._kernel, rows, self.device)

    def log_prob(self, theta: Tensor) -> Tensor:
        columns = {name: values[None] if values.ndim else values for name, values in self._columns.items()}
        return by_atoms(self._kernel, self._y[None], self._inside(theta.double()), columns)

    def bumps(self, link: Link) -> tuple[Array, Array]:
        return self._checked.bumps(link)

    def curvatures(self) -> Array | None:
        return self._checked.curvatures()

    def as_normal(self) -> NormalLikelihood | None:
        kernel, y, columns = self._kernel, self._y, dict(self._columns)
        if isinstance(kernel, ProjectedNoise):
            projection = columns.pop("projection")
            return replace(NormalLikelihood.of_tensors(y, columns), projection=projection)
        if not isinstance(kernel, Independent) or not self._student_parts:
            return None
        pairs = [
            part.student_noise(kernel.columns_of(a, columns)) for a, part in enumerate(self._student_parts)
        ]
        se, df = (torch.stack([v.expand(len(y)) for v in each], dim=1) for each in zip(*pairs, strict=True))
        return replace(NormalLikelihood.of_tensors(y, {"se": se}), df=df.clamp(max=MOST_DF))

    def take(self, index: Index) -> Likelihood:
        return self._checked.take(index)

    def coordinate(self, axis: int) -> Likelihood:
        if not isinstance(kernel := self._kernel, Independent):
            raise InputError(
                "Under this kernel a product of priors has no marginal in closed form. Give a list of "
                'kernels, one for each coordinate, or learn another family, such as prior="normal".'
            )
        return likelihood_of_tensors(
            kernel.parts[axis], self._y[:, axis], kernel.columns_of(axis, self._columns)
        )
