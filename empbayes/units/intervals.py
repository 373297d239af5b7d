"""Where a profile log-likelihood has fallen by what a 90% interval allows."""

import math
from collections.abc import Callable

from empbayes.data.effects import REACH

MOST_TRIALS = 12
LONGEST_MOVE, FARTHEST = 3.0, 12.0  # along the logarithm of a constrained parameter


def interval_end(fall: Callable[[float], float], estimate: float, error: float, bounded: bool) -> float:
    """The end on the side of `error`, a guess at the standard error. `fall` takes a number of such errors.

    The root of twice the fall is nearly linear, so a secant finds the end in a step or two.
    """
    longest = LONGEST_MOVE / abs(error) if bounded else math.inf
    reach, inside, outside = min(REACH, longest), (0.0, 0.0), (math.inf, math.inf)
    for _ in range(MOST_TRIALS):
        root = math.sqrt(2 * max(fall(reach), 1e-9))
        if abs(root - REACH) < 0.06 * REACH:
            return estimate + reach * REACH / root * error
        inside, outside = ((reach, root), outside) if root < REACH else (inside, (reach, root))
        if outside[0] < math.inf:
            share = (REACH - inside[1]) / (outside[1] - inside[1])
            reach = inside[0] + min(max(share, 0.1), 0.9) * (outside[0] - inside[0])
        elif bounded and reach * abs(error) > FARTHEST and (estimate + reach * error) * error > 0:
            break
        else:
            reach = min(reach * min(1.02 * REACH / root, 3), reach + longest)
    return estimate + (reach if outside[0] < math.inf else math.inf) * error
