"""One normal: linear shrinkage, with the uncertainty in its mean and scale."""

import numpy as np

import empbayes as eb
from empbayes.denoising.averaging import averaged
from empbayes.denoising.candidates import MOST_FREE_COORDINATES, one_normal
from empbayes.denoising.structured.bench import Bench, suits
from empbayes.denoising.structured.covariance import Form, toward_common
from empbayes.denoising.structured.normal_fit import widened


def _one(survey: eb.Survey, form: Form) -> eb.Prior:
    bench = Bench.of(survey)
    return bench.prior(np.ones(1), [widened(bench.table, bench.normal(form))])


class NormalFamily(eb.PriorFamily):
    """A normal prior with any covariance; for a rate or a chance, on its logarithm or logit."""

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        if survey.dimension > MOST_FREE_COORDINATES and suits(survey):
            return _one(survey, "full"), "one normal with a full covariance"
        return averaged(survey, [one_normal(survey)])[0], "one normal"


class Isotropic(NormalFamily):
    """A normal prior with the same variance in every direction."""

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        if survey.dimension == 1:
            return super().learn(survey)
        bench = Bench.of(survey)
        plain = bench.normal("isotropic")
        normal = widened(bench.table, plain)
        mean = toward_common(plain.mean, np.sqrt(normal.variances - plain.variances + 1e-300))[0]
        prior = bench.prior(np.ones(1), [normal._replace(mean=mean)])
        return prior, "one normal with the same variance in every direction"


class Factors(eb.PriorFamily):
    """A normal prior with a few strong directions, and a variance of its own for each coordinate."""

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        rank = Bench.of(survey).normal("factors").factors.shape[1]
        return _one(survey, "factors"), f"one normal with {rank} factor{'s' * (rank != 1)}"
