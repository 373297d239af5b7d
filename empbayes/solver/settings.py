"""The settings of a solve that every backend shares."""

import math
from dataclasses import dataclass

import torch

from empbayes._base.arrays import check_count, check_number
from empbayes._base.errors import InputError

MIN_TOL = 1e-8  # rounding in the passes hides a smaller gap


@dataclass(frozen=True)
class Settings:
    tol: float | None = None
    max_iter: int | None = None
    max_seconds: float | None = None
    init: str | None = None  # an objective whose fit is the warm start
    seed: int = 0
    device: str | torch.device = "cpu"
    threads: int | None = None  # at most this many; by default every core that the process may use

    def __post_init__(self) -> None:
        if self.tol is not None:
            check_number("tol", self.tol, lambda v: MIN_TOL <= v < math.inf, f"a number, {MIN_TOL} or more")
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter, 0)
        if self.max_seconds is not None:
            check_number("max_seconds", self.max_seconds, lambda v: v > 0, "a number above zero")
        check_count("seed", self.seed, 0)
        if self.threads is not None:
            check_count("threads", self.threads, 1)
        try:
            torch.zeros(1, dtype=torch.float64, device=self.device).cpu()
        except (AssertionError, ImportError, RuntimeError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f'device {self.device!r} cannot be used ({cause}). Try "cpu".') from None
