"""A quick score test of whether the noise level says anything about theta, so that only then is more done."""

import numpy as np
from scipy.special import chdtrc

from empbayes._base.arrays import Array
from empbayes.denoising.covariates.sharpening import Shape
from empbayes.denoising.covariates.trend import Looks, outlying, working_variance

LEVEL = 0.01
FEWEST_ROWS = 20
SHAPE_ROWS, SHAPE_COORDINATES = 500, 5


def linked(coordinates: list[Looks]) -> bool:
    """Whether y's mean or spread moves with log se or its square, in one coordinate or over them all."""
    squares = np.concatenate(
        [_scores(looks, len(coordinates) <= SHAPE_COORDINATES) ** 2 for looks in coordinates]
    )
    if not len(squares):
        return False
    strongest, together = len(squares) * chdtrc(1, squares.max()), chdtrc(len(squares), squares.sum())
    return bool(min(strongest, together) < LEVEL)


def _scores(looks: Looks, sharpen: bool) -> Array:
    """Each is studentised by its own terms, so it is about N(0, 1) whatever the prior's shape."""
    x, weights = np.log(looks.se), looks.weights
    if weights.sum() < FEWEST_ROWS or np.ptp(x) < 1e-6:
        return np.empty(0)
    unit = np.median(looks.se)
    y, noise = (looks.y - np.median(looks.y)) / unit, (looks.se / unit) ** 2
    total = working_variance(y, noise, weights) + noise
    reach = np.sqrt(total * outlying(y**2 / total))
    y = y.clip(-reach, reach)
    y -= np.average(y, weights=weights / total)
    variance = max(working_variance(y, noise, weights), 1e-3)
    total = variance + noise
    scores_in_mean, information = y / total, 1 / total
    if sharpen:
        rows = y / np.sqrt(variance), noise / variance, weights
        shape = Shape.start(rows[0])
        shape.improve(*rows, SHAPE_ROWS)
        if shape.pays(*rows):
            scores_in_mean, information = shape.scores(*rows)
    scores = []
    for residual, precision in ((scores_in_mean / information, information), (y**2 - total, 1 / total**2)):
        shares = weights * precision / (weights @ precision)
        line = x - shares @ x
        bend = line**2 - shares @ line**2 - line * (shares @ line**3) / (shares @ line**2 + 1e-300)
        # With two noise levels there is no bend, only rounding.
        for feature in (line, bend) if np.abs(bend).max() > 1e-9 else (line,):
            terms = feature * precision * (residual - shares @ residual)
            scores.append(weights @ terms / (np.sqrt(weights @ terms**2) + 1e-300))
    return np.array(scores)
