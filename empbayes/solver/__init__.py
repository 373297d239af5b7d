"""The convex problem, the passes over its rows, and the loop that solves it."""

from empbayes.solver.block_passes import BlockPasses as BlockPasses
from empbayes.solver.method import State as State
from empbayes.solver.objective import Iterate as Iterate
from empbayes.solver.objective import Objective as Objective
from empbayes.solver.partition import runs as runs
from empbayes.solver.passes import Passes as Passes
from empbayes.solver.passes import PerRow as PerRow
from empbayes.solver.probing import far_points as far_points
from empbayes.solver.probing import second_modes as second_modes
from empbayes.solver.problem import Problem as Problem
from empbayes.solver.search.base import MANY_ATOMS as MANY_ATOMS
from empbayes.solver.search.base import Peaks as Peaks
from empbayes.solver.search.base import Search as Search
from empbayes.solver.search.free import ON_AN_ATOM as ON_AN_ATOM
from empbayes.solver.strategy import MAX_CANDIDATES as MAX_CANDIDATES
from empbayes.solver.strategy import AtomStrategy as AtomStrategy
from empbayes.solver.strategy import check_candidates as check_candidates
