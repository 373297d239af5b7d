"""Mixtures of normals of every size, averaged by their evidence, with some weight on a spike."""

import empbayes as eb
from empbayes.denoising import described, smooth_mixture, spiked_mixture


class Mixtures(eb.PriorFamily):
    """Choosing one model is fragile, above all between a spike and none, so this family averages."""

    has_spike = True

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        mixture, spiked = spiked_mixture(survey)
        spike = f", and {spiked:.0%} in a spike {'on a bound' if survey.null is None else 'at the null'}"
        return survey.prior(*mixture), described(smooth_mixture(survey)[1]) + spike * (spiked > 0.005)
