"""Sums of terms that are held as logarithms."""

import torch
from torch import Tensor

NEGLIGIBLE = -60.0  # below the largest term; exp is many times slower where it underflows


def log_sum(terms: Tensor) -> Tensor:
    """logsumexp over the first axis. On many terms it is quicker than torch's, and still differentiable."""
    if terms.numel() < 10_000:
        return terms.logsumexp(0)
    top = terms.detach().amax(0)
    excess = torch.nn.functional.threshold(terms - top.nan_to_num(), NEGLIGIBLE, NEGLIGIBLE, inplace=True)
    return excess.exp().sum(0).log() + top
