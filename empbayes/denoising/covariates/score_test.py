"""A quick score test of whether precision says anything about theta, so that only then is more done."""

import numpy as np
import torch
from scipy.special import chdtrc

from empbayes._base.arrays import Array
from empbayes.denoising.covariates.learning import observed
from empbayes.denoising.covariates.working_model import WorkingModel
from empbayes.kernels.dataset import Dataset
from empbayes.numerics.link import Link
from empbayes.priors.terms import ONE_LEVEL

LEVEL = 0.01
FEWEST_ROWS, MOST_ROWS = 20, 4000
SHAPE_COORDINATES = 5  # with more, each is tested under one normal, which is quicker


def is_linked(data: Dataset, link: Link, device: torch.device) -> bool:
    """Whether theta's mean, spread or shape moves with log precision or its square, in any coordinate."""
    rows = np.flatnonzero(data.fitted)
    few = data.take(
        rows if len(rows) <= MOST_ROWS else np.random.default_rng(0).choice(rows, MOST_ROWS, False)
    )
    precisions, scores = few.precisions(), []
    varies = [
        np.ptp(np.log(seen)) > ONE_LEVEL if len(seen := p[np.isfinite(p)]) >= FEWEST_ROWS else False
        for p in precisions.T
    ]
    for (seen, own), x, tested in (
        zip(observed(few, link, device), precisions.T, varies, strict=True) if any(varies) else ()
    ):
        if tested and own.weights.sum() >= FEWEST_ROWS:
            model = WorkingModel(own)
            if len(varies) <= SHAPE_COORDINATES:
                model.split()
                model.fit((), 5)
            for pair in model.plain_scores():
                scores += _studentised(np.log(x[seen]), *pair, own.weights)
    if not scores:
        return False
    squares = np.square(scores)
    strongest, together = len(squares) * chdtrc(1, squares.max()), chdtrc(len(squares), squares.sum())
    return bool(min(strongest, together) < LEVEL)


def _studentised(x: Array, scores: Array, information: Array, weights: Array) -> list[float]:
    """Scores for a line and a bend in x, studentised so that they are about N(0, 1) whatever the prior."""
    shares = weights * information / (weights @ information)
    line = x - shares @ x
    bend = line**2 - shares @ line**2 - line * (shares @ line**3) / (shares @ line**2 + 1e-300)
    residuals = scores - information * (weights @ scores) / (weights @ information)
    # With two noise levels there is no bend, only rounding.
    terms = [feature * residuals for feature in ((line, bend) if np.abs(bend).max() > 1e-9 else (line,))]
    return [weights @ each / (np.sqrt(weights @ each**2) + 1e-300) for each in terms]
