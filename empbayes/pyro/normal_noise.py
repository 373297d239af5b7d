"""Normal noise as variances, for the priors whose marginal is a closed form of their own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from empbayes._base.errors import InputError
from empbayes.kernels.base import Kernel
from empbayes.pyro.effect import Flat, distinct, is_normal


@dataclass(frozen=True)
class NormalNoise:
    """For m rows, which is one if all share their noise. A coordinate not `seen` is given a variance of 1."""

    variances: Tensor  # (m, d)
    seen: Tensor  # (m, d)
    cov: Tensor | None = None  # (m, d, d), if the errors may be correlated

    @classmethod
    def of(cls, rows: Flat, dtype: torch.dtype) -> "NormalNoise":
        if set(rows.columns) not in ({"se"}, {"se", "corr"}, {"cov"}):
            given = " and ".join(rows.columns) or "none of them"
            raise InputError(f"Normal noise needs se, or se with corr, or cov; got {given}.")
        dimension = rows.y.shape[1:].numel()
        columns = {
            name: distinct(values if values.ndim else values[None]).to(dtype)
            for name, values in rows.columns.items()
        }
        if "cov" in columns:
            cov = columns["cov"].expand(len(columns["cov"]), dimension, dimension)
            seen = ~cov.diagonal(dim1=1, dim2=2).isinf()
        else:
            se = columns["se"].reshape(len(columns["se"]), -1).expand(-1, dimension)
            seen = ~se.isinf()
            se = se.where(seen, 1)
            if "corr" not in columns:
                return cls(se * se, seen)
            cov = columns["corr"] * se[:, :, None] * se[:, None]
        identity = torch.eye(dimension, dtype=dtype, device=cov.device)
        cov = cov.where(seen[:, :, None] & seen[:, None], identity)
        return cls(cov.diagonal(dim1=1, dim2=2), seen, cov)


def require_normal(kernel: Kernel, dimension: int, prior: str) -> None:
    if not is_normal(kernel, dimension):
        raise InputError(f'The marginal of {prior} takes only kernel="normal". Use to_pyro with other noise.')
