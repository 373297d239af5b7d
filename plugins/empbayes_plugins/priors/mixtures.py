"""Mixtures of normals of every size, with and without a point mass, averaged by their evidence."""

import math

import numpy as np

import empbayes as eb
from empbayes.denoising import Fitted, averaged, described, fit_mixtures, one_normal, spike_points

EVEN_ODDS_ROWS = 2000  # with fewer rows a point mass is penalised, since small effects look like nulls
LEAST_RATIO = 0.1  # a point whose mean likelihood ratio is lower could hold only about one row


class Mixtures(eb.PriorFamily):
    """Choosing one model is fragile, above all between a point mass and none, so this family averages."""

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        points = spike_points(survey)
        fits = list(fit_mixtures(survey, points[:0]))
        # Small effects look like exact nulls, and a false point mass shrinks their intervals to nothing. So
        # it starts behind when rows are few, and cannot beat one normal by being simpler: it must fit better.
        if len(points) and _has_room(survey, points, max(fits, key=lambda fit: fit.evidence)):
            handicap, plain = 2 * math.log(max(EVEN_ODDS_ROWS / survey.count, 1)), one_normal(survey)
            for fit in fit_mixtures(survey, points):
                earned = plain.evidence + 2 * max(fit.log_likelihood - plain.log_likelihood - 1.5, 0)
                fits.append(fit._replace(evidence=min(fit.evidence, earned) - handicap))
        prior, members = averaged(survey, fits)
        return prior, described(members)


def _has_room(survey: eb.Survey, points: eb.Array, fit: Fitted) -> bool:
    """Whether a point mass could matter. The mean likelihood ratio is near one wherever a prior has weight.

    Far below that, the point's share would be about one row, and its odds under 1 / rows.
    """
    excess = survey.at_points(points).cpu().numpy() - fit.log_marginal
    return bool((np.exp(excess.clip(-100, 100)) @ survey.rows.weights > LEAST_RATIO * survey.count).any())
