"""The default: the family that best predicts rows that it has not seen."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

import empbayes as eb
from empbayes.data import Array, Index
from empbayes.denoising import ENOUGH_SCORED, Score, cross_validate, has_normal_vectors, takes_free_mixtures
from empbayes.kernels import Separable, is_conjugate
from empbayes_plugins.priors.clusters import Clusters
from empbayes_plugins.priors.deconvolution import Deconvolution
from empbayes_plugins.priors.mixtures import Mixtures
from empbayes_plugins.priors.normal import Factors, Isotropic, NormalFamily
from empbayes_plugins.priors.patterns import Patterns
from empbayes_plugins.priors.product import Product
from empbayes_plugins.priors.subspace import Subspace

FEWEST_TO_VALIDATE = 50  # rows; on fewer, averaging by evidence is steadier than holding any out
MOST_VALIDATED = 5000  # rows
FEW_OUTLYING = 100  # rows; a choice that may rest on fewer scores them all


class Auto(eb.PriorFamily):
    """Averaged mixtures for one or two coordinates. For more, the structure with the best held-out score."""

    tries_noise = has_spike = True

    def selected(self, survey: eb.Survey) -> tuple[eb.PriorFamily, tuple[Score, ...]]:
        rows = survey.problem.rows
        if survey.dimension > 2 and survey.rare.any() and not has_normal_vectors(survey):
            return Product(), ()
        if survey.dimension <= 2 or (len(rows) < FEWEST_TO_VALIDATE and takes_free_mixtures(survey)):
            return Mixtures(), ()
        families = _families(survey)
        # The rows are in order of how far they stand out, so each fold gets its share of those that do.
        rows, outlying = survey.telling.sample(MOST_VALIDATED), survey.telling.outlying
        rows = replace(rows, weights=rows.weights * min(1, len(rows) / len(survey.problem.rows)))

        @cache
        def fold(train: bytes) -> eb.Survey:
            return survey.on(rows.take(np.frombuffer(train, np.intp)))

        def held_out(family: eb.PriorFamily, train: Index, test: Index) -> Array | None:
            seen = fold(train.tobytes())
            return survey.log_density(family.sketch(seen), rows.take(test)) if family.applies(seen) else None

        candidates = {name: partial(held_out, family) for name, family in families.items()}
        enough = len(rows) if 0 < outlying < FEW_OUTLYING else ENOUGH_SCORED
        scores = cross_validate(
            candidates, rows.weights, survey.problem.rng, len(rows), enough, np.arange(len(rows))
        )
        return families[scores[0].name], scores

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        return self.selected(survey)[0].learn(survey)


def _families(survey: eb.Survey) -> dict[str, eb.PriorFamily]:
    """In the order in which they win ties: simple before flexible, but smooth before sharp."""
    products: dict[str, eb.PriorFamily] = {"shared product": Product(shared=True), "product": Product()}
    if not has_normal_vectors(survey):
        return {"mixtures": Mixtures()} if takes_free_mixtures(survey) else products
    is_exact = is_conjugate(survey.problem.kernel, survey.link)
    families = {
        "isotropic": Isotropic(),
        "factors": Factors(),
        "normal": NormalFamily(),
        **products,
        **({"mixtures": Mixtures()} if survey.dimension == 3 and is_exact else {"subspace": Subspace()}),
        "patterns": Patterns(),
        "clusters": Clusters(),
        "deconvolution": Deconvolution(),
    }
    # These would meet folds without a rare coordinate.
    unfit = {*products, "mixtures", "patterns"} if survey.rare.any() else set()
    unfit |= set() if isinstance(survey.problem.kernel, Separable) else {*products}
    return {name: family for name, family in families.items() if name not in unfit}
