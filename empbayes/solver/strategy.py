"""Where atoms may go."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, as_floats, check_count, refuse
from empbayes._base.errors import InputError
from empbayes.numerics import Box
from empbayes.registry.kinds import Part
from empbayes.solver.problem import Problem

MAX_CANDIDATES = 1_000_000


class AtomStrategy(Part, ABC):
    """Atoms stay on the strategy's candidates or, if it is `free`, start there and go anywhere."""

    part_kind = "atoms"
    free = False

    @abstractmethod
    def candidates(self, problem: Problem) -> Array:
        """Points of shape (m, d), within `problem.box`."""

    def reach(self, bounds: Box) -> Box:
        """The part of the bounds that matters, for a kernel whose rows' best values must be searched for."""
        return bounds


def check_candidates(size: int, least: int) -> int:
    """Check a requested number of candidates, and return it."""
    check_count("size", size, least)
    if size > MAX_CANDIDATES:
        raise InputError(f'size {size:,} is over the limit of {MAX_CANDIDATES:,}. Use atoms="adaptive".')
    return size


class GivenAtoms(AtomStrategy):
    """The user's own array."""

    def __init__(self, atoms: Any) -> None:
        self.atoms = as_floats("atoms", atoms)
        if self.atoms.ndim not in (1, 2) or not 0 < len(self.atoms) <= MAX_CANDIDATES:
            raise InputError(
                f"atoms has shape {self.atoms.shape}. It must be a name, or an array of "
                f"1 to {MAX_CANDIDATES:,} atoms with shape (atoms,) or (atoms, coordinates)."
            )
        refuse(~np.isfinite(self.atoms), "atoms", "is not finite", "An atom must be finite.", self.atoms)

    def reach(self, bounds: Box) -> Box:
        points = self.atoms.reshape(len(self.atoms), -1)
        if (
            points.shape[1] != len(bounds.low)
            or not bounds.holds(points).all()
            or not np.ptp(points, 0).all()
        ):
            return bounds
        return Box(points.min(axis=0), points.max(axis=0))

    def candidates(self, problem: Problem) -> Array:
        points = self.atoms.reshape(len(self.atoms), -1)
        if points.shape[1] != problem.dimension:
            raise InputError(
                f"atoms has shape {self.atoms.shape}, but theta has {problem.dimension} coordinate(s)."
            )
        refuse(~problem.bounds.holds(points), "atoms", "is out of bounds", "Drop those atoms.", self.atoms)
        return np.unique(points, axis=0)
