"""Mixtures of normals of every size, with and without a point mass, averaged by their evidence."""

import math

import empbayes as eb
from empbayes.denoising.averaging import averaged, described, spike_points
from empbayes.denoising.candidates import candidates, one_normal

EVEN_ODDS_ROWS = 2000


class Mixtures(eb.PriorFamily):
    """Choosing one model is fragile, above all between a point mass and none, so this family averages."""

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        points = spike_points(survey)
        fits = list(candidates(survey, points[:0]))
        # Small effects look like exact nulls, and a false point mass shrinks their intervals to nothing. So
        # it starts behind when rows are few, and cannot beat one normal by being simpler: it must fit better.
        handicap, plain = 2 * math.log(max(EVEN_ODDS_ROWS / survey.count, 1)), one_normal(survey)
        for fit in candidates(survey, points) if len(points) else []:
            earned = plain.evidence + 2 * max(fit.log_likelihood - plain.log_likelihood - 1.5, 0)
            fits.append(fit._replace(evidence=min(fit.evidence, earned) - handicap))
        prior, members = averaged(survey, fits)
        return prior, described(members)
