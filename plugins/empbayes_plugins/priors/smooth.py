"""A prior with a density: the NPMLE's atoms merged into normals, refitted, and averaged over their number."""

import numpy as np

import empbayes as eb
from empbayes.denoising import averaged, described, fit_mixtures


class Smooth(eb.PriorFamily):
    """Mixtures of normals with no point mass, which suits NUTS and SVI."""

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        prior, members = averaged(survey, fit_mixtures(survey, np.empty((0, survey.dimension))))
        return prior, described(members)
