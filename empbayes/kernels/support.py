"""Read a torch constraint as a box."""

from typing import Any

import numpy as np
from torch.distributions import constraints

from empbayes._base.arrays import as_floats
from empbayes._base.errors import InputError
from empbayes.numerics import Box


def support_box(support: Any, dimension: int) -> Box:
    """An open end counts as closed: an atom there stands for the limit."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if isinstance(support, constraints.cat | constraints.stack):
        lengths = getattr(support, "lengths", [1] * len(support.cseq))
        parts = [support_box(part, length) for part, length in zip(support.cseq, lengths, strict=True)]
        low, high = (np.concatenate(side) for side in zip(*((p.low, p.high) for p in parts), strict=True))
    else:
        bounded = hasattr(support, "lower_bound") or hasattr(support, "upper_bound")
        if (
            not isinstance(support, constraints.Constraint)
            or support.is_discrete
            or not (bounded or isinstance(support, type(constraints.real)))
        ):
            raise InputError(
                f"The kernel's support, {support!r}, is not an interval in each coordinate of theta. "
                "Write theta so that it is, as by stick-breaking for a simplex."
            )
        low = as_floats("support", getattr(support, "lower_bound", -np.inf))
        high = as_floats("support", getattr(support, "upper_bound", np.inf))
    if not {low.shape, high.shape} <= {(), (dimension,)}:
        raise InputError(
            f"The kernel's support has {max(low.size, high.size)} coordinates, not {dimension}. Set shape."
        )
    return Box(low * np.ones(dimension), high * np.ones(dimension))
