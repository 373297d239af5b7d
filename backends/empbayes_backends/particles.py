"""What the methods that move a cloud of atoms have in common."""

import numpy as np

import empbayes as eb
from empbayes.data import Array
from empbayes.numerics import Axes, Slopes
from empbayes.priors import DiscretePrior
from empbayes.solver import Problem

FLOOR = 1e-100  # a weight that reached zero could never return


def cloud(problem: Problem, count: int) -> DiscretePrior:
    """At most `count` particles: one row from each cell of the finest such grid, with the cell's weight."""
    if not problem.smooth:
        raise eb.InputError(
            'This likelihood has a kink or a jump, so it has no gradient to move atoms along. Use "newton".'
        )
    for size in 0.25 * 1.2 ** np.arange(40):
        rows, weights = problem.cells(size)
        if len(rows) <= count:
            break
    heaviest = np.argsort(-weights)[:count]
    return DiscretePrior.on(problem.centres[rows[heaviest]], weights[heaviest])


def seeded(prior: DiscretePrior, seeds: DiscretePrior, share: float) -> DiscretePrior:
    """The prior with a small share given to the seeds: these methods cannot add an atom later."""
    weights = np.append((1 - share) * prior.weights, share * seeds.weights)
    return DiscretePrior.collapsed(np.concatenate([prior.points, seeds.points]), weights)


def uphill(problem: Problem, points: Array, slopes: Slopes) -> Array:
    """The gradient of log D in the noise's own metric. Under normal noise it leads to EM's new position."""
    axes = Axes.at(points, slopes, problem.box)
    return axes.offset(axes.slope / slopes.value[:, None])
