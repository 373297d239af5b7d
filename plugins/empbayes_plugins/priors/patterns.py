"""Effects shared across conditions, as in mashr: covariance patterns at many scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np

import empbayes as eb
from empbayes.data import Array, as_floats
from empbayes.denoising import VectorSurvey, fit_patterns
from empbayes.priors import NO_EFFECT, OUTLIERS
from empbayes_plugins.priors.structured import Structured
from empbayes_plugins.priors.unimodal import Unimodal

ROUNDING = 1e-4  # how far from symmetric and positive a correlation matrix may have been rounded


class Patterns(Structured):
    """Normals about the null: no effect, independent, equal or related effects, one condition, or learned.

    `covariances` has more patterns by name. Each is tried at many scales, so only its shape counts.
    """

    on_a_line = Unimodal

    def __init__(self, covariances: Mapping[str, Any] | None = None) -> None:
        if not isinstance(covariances, Mapping | None):
            raise eb.InputError('covariances must give each matrix a name, as in {"brain": matrix}.')
        for name in {*map(str, covariances or ())} & {NO_EFFECT, OUTLIERS}:
            raise eb.InputError(f'A pattern named "{name}" is built in. Give your covariance another name.')
        self.covariances = covariances
        self._matrices = {str(name): matrix for name, matrix in (covariances or {}).items()}
        self._roots = {name: _root(name, matrix) for name, matrix in self._matrices.items()}

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        for name, root in self._roots.items():
            if len(root) != survey.dimension:
                raise eb.InputError(
                    f'Covariance "{name}" is {len(root)} by {len(root)}, but theta has '
                    f"{survey.dimension} coordinate(s). It needs a row and a column for each."
                )
            labels = [*map(str, getattr(self._matrices[name], "columns", survey.names))]
            if labels != survey.names and {*labels} == {*survey.names}:
                raise eb.InputError(
                    f'Covariance "{name}" has y\'s columns in another order. Put them in the order of y: '
                    f"{', '.join(survey.names)}."
                )
        return super().learn(survey)

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        prior = fit_patterns(vectors, self._roots)
        largest = [f"{share:.0%} {name}" for name, share in prior.shares.items() if share >= 0.005][:4]
        return prior, f"patterns at several scales, above all {', '.join(largest)}"


def _root(name: str, matrix: Any) -> Array:
    """F with F Fᵀ = matrix, and as few columns as its rank."""
    cov = as_floats(f'Covariance "{name}"', matrix)
    if cov.ndim != 2 or cov.shape[0] != cov.shape[1]:
        raise eb.InputError(f'Covariance "{name}" has shape {cov.shape}. It must be a square matrix.')
    if not np.isfinite(cov).all() or not cov.any():
        raise eb.InputError(f'Covariance "{name}" must have finite entries, and not only zeros.')
    scales = np.sqrt(np.abs(cov.diagonal()))
    units = np.where(scales > 0, scales, np.abs(cov).max() ** 0.5)
    corr = cov / units / units[:, None]
    values, vectors = np.linalg.eigh(corr)
    if np.abs(corr - corr.T).max() > ROUNDING or values[0] < -ROUNDING * len(cov):
        raise eb.InputError(f'Covariance "{name}" must be symmetric, with no eigenvalue below zero.')
    kept = values > ROUNDING
    return np.asarray(scales[:, None] * vectors[:, kept] * np.sqrt(values[kept]))
