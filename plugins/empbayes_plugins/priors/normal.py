"""One normal: linear shrinkage, with the uncertainty in its mean and scale."""

import numpy as np

import empbayes as eb
from empbayes.denoising import (
    Form,
    VectorSurvey,
    averaged,
    has_normal_vectors,
    one_normal,
    takes_free_mixtures,
    toward_common,
)
from empbayes_plugins.priors.structured import Structured


def _one(vectors: VectorSurvey, form: Form) -> eb.Prior:
    return vectors.mixture(np.ones(1), [vectors.normal(form)])


class NormalFamily(eb.PriorFamily):
    """A normal prior with any covariance; for a rate or a chance, on its logarithm or logit."""

    is_one_normal = True

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        if not takes_free_mixtures(survey) and has_normal_vectors(survey):
            return _one(VectorSurvey.of(survey), "full"), "one normal with a full covariance"
        return averaged(survey, [one_normal(survey)])[0], "one normal"


class Isotropic(Structured):
    """A normal prior with the same variance in every direction."""

    on_a_line = NormalFamily

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        plain = vectors.normal("isotropic")
        normal = vectors.widened(plain)
        mean = toward_common(plain.mean, np.sqrt((normal.cov - plain.cov).diagonal() + 1e-300))[0]
        prior = vectors.prior(np.ones(1), [normal._replace(mean=mean)])
        return prior, "one normal with the same variance in every direction"


class Factors(Structured):
    """A normal prior with a few strong directions, and a variance of its own for each coordinate."""

    on_a_line = NormalFamily

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        rank = vectors.normal("factors").factors.shape[1]
        return _one(vectors, "factors"), f"one normal with {rank} factor{'s' * (rank != 1)}"
