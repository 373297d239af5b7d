"""The density of normal noise around a normal theta, differentiable in the noise."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from empbayes._base.errors import InputError

LOG_2_PI = math.log(2 * math.pi)
UNSEEN = 1e15  # the standard error that stands for an infinite one; its square fits float32


def log_blurred(y: Tensor, theta: Tensor, covs: Tensor | None, columns: Mapping[str, Tensor]) -> Tensor:
    if set(columns) not in ({"se"}, {"se", "corr"}, {"cov"}):
        given = " and ".join(columns) or "none of them"
        raise InputError(f"Normal noise needs se, or se with corr, or cov; got {given}.")
    lags = y - theta
    se = columns["se"] if "se" in columns else columns["cov"].diagonal(dim1=-2, dim2=-1).sqrt()
    se = se[..., 0] if lags.ndim == 2 and "cov" in columns else se
    if se.max().item() == math.inf:  # as in a fit, such a coordinate adds nothing
        unseen = se.isinf()
        stand_in = {"se": se.masked_fill(unseen, UNSEEN)} if "se" in columns else {}
        stand_in = stand_in or {"cov": columns["cov"].nan_to_num(math.nan, UNSEEN**2)}
        if "corr" in columns:
            apart = unseen.expand(y.shape)[..., None] | unseen.expand(y.shape)[..., None, :]
            stand_in["corr"] = columns["corr"].where(~apart, torch.eye(y.shape[2]).to(y))
        count = unseen.expand(y.shape).reshape(*y.shape[:2], -1).sum(dim=2).to(y.dtype)
        return log_blurred(y, theta, covs, {**columns, **stand_in}) + count * (
            math.log(UNSEEN) + LOG_2_PI / 2
        )
    if lags.ndim == 2:
        variance = se * se if covs is None else torch.addcmul(covs[..., 0, 0], se, se)
        constant = torch.rsub(variance.log(), -0.5 * LOG_2_PI, alpha=0.5)
        return torch.addcmul(constant, lags * lags, variance.reciprocal(), value=-0.5)
    se = se.expand(y.shape)
    corr = columns.get("corr", torch.eye(y.shape[2], dtype=y.dtype, device=y.device))
    matrix = columns["cov"] if "cov" in columns else corr * se[..., None] * se[..., None, :]
    matrix = matrix if covs is None else matrix + covs
    # Elimination, a coordinate at a time: for small matrices far quicker than batched LAPACK.
    total = lags.new_full((), y.shape[2] * LOG_2_PI)
    for _ in range(y.shape[2]):
        pivot, column = matrix[..., 0, 0], matrix[..., 1:, 0]
        total = total + pivot.log() + lags[..., 0] ** 2 / pivot
        slopes = column / pivot[..., None]
        lags = lags[..., 1:] - slopes * lags[..., :1]
        matrix = matrix[..., 1:, 1:] - slopes[..., None] * column[..., None, :]
    return -0.5 * total
