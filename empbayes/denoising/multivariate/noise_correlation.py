"""Learn the noise's correlation together with a prior of patterns, by taking turns."""

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.denoising.corrections.correlation import em_step, pooled, with_correlation
from empbayes.denoising.multivariate.patterns import fit_patterns, pattern_weights
from empbayes.denoising.multivariate.survey import VectorSurvey
from empbayes.denoising.normal_mixtures.spikes import null_pseudo_count
from empbayes.priors import FactorMixturePrior

MOST_VALUES, MOST_STEPS = 300_000, 20
FEWEST_NULL = 0.25  # of the rows; with 15%, shared effects added 0.15 to the estimate
SETTLED = 0.1  # of an entry's standard error


def learned_correlation(vectors: VectorSurvey, corr: Array) -> Array:
    """`corr` is the first estimate, which the survey's rows have."""
    normals, table = fit_patterns(vectors).normals, vectors.sample(MOST_VALUES // len(corr))
    rows = min(table.count, table.count**2 / float(table.weights.square().sum()))
    for _ in range(MOST_STEPS):
        # What could be either noise or effects is taken for noise, which makes no false calls.
        weights = pattern_weights(with_correlation(table, corr), normals, null_pseudo_count(table.count))
        before, corr = corr, em_step(table, FactorMixturePrior.of(weights, normals), corr)
        if abs(corr - before).max() < SETTLED / rows**0.5:
            break
    if weights[0] < FEWEST_NULL:
        raise InputError(
            'corr="estimate" learns from rows that have no effect, and nearly all of these have one. So '
            "noise cannot be told from effects. Include rows without effects, or give corr as a matrix."
        )
    return pooled(corr, rows)
