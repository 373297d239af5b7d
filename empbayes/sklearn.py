"""`eb.denoise` as a scikit-learn transformer."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np

import empbayes as eb
from empbayes._base.arrays import Array
from empbayes._base.errors import InputError, unknown
from empbayes._base.extras import optional

if not TYPE_CHECKING:
    optional("sklearn", "sklearn")
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data


class Denoiser(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learn a prior from the rows of X, and replace rows by their posterior means. NaN is a missing value.

    se: the standard error of every value, or one for each estimate's column.
    se_columns: instead, the columns of X, by name or position, that hold the errors of the other columns, in
        their order. They are dropped from the result, and are split with the rows in cross-validation.
    prior, null, use_noise: as for `eb.denoise`.

    `fit`, `transform`, `posterior` and `score` also take `se=`, shaped as the estimates.
    """

    def __init__(
        self,
        se: Any = 1.0,
        se_columns: Any = None,
        prior: Any = "auto",
        null: Any = "auto",
        use_noise: bool | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.se, self.se_columns, self.prior, self.null = se, se_columns, prior, null
        self.use_noise, self.random_state = use_noise, random_state

    def fit(self, X: Any, y: Any = None, se: Any = None) -> Self:
        table = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan")
        self._errors = self._positions()
        self._estimates = np.setdiff1d(np.arange(self.n_features_in_), self._errors)
        if len(self._errors) not in (0, len(self._estimates)):
            raise InputError(
                f"se_columns has {len(self._errors)} columns, for {len(self._estimates)} of estimates. "
                "Give one for each."
            )
        self._needs_se = se is not None
        options = {"prior": self.prior, "null": self.null, "use_noise": self.use_noise}
        state = self.random_state
        seed = state.randint(2**31 - 1) if isinstance(state, np.random.RandomState) else state or 0
        self.posterior_ = eb.denoise(**self._rows(table, se), **options, seed=seed)
        self.prior_ = self.posterior_.prior
        return self

    def posterior(self, X: Any, se: Any = None) -> eb.Posterior:
        """Everything about these rows: intervals, sign calls and draws too."""
        check_is_fitted(self)
        if self._needs_se and se is None:
            raise InputError("The fitted rows had se=, so these rows need it too.")
        table = validate_data(self, X, dtype=np.float64, ensure_all_finite="allow-nan", reset=False)
        return self.posterior_.apply(**self._rows(table, se))

    def transform(self, X: Any, se: Any = None) -> Array:
        means = self.posterior(X, se).mean
        return means.reshape(len(means), -1).copy()

    def fit_transform(self, X: Any, y: Any = None, se: Any = None) -> Array:
        means = self.fit(X, y, se).posterior_.mean
        return means.reshape(len(means), -1).copy()

    def score(self, X: Any, y: Any = None, se: Any = None) -> float:
        """The mean log-density of these rows."""
        return float(self.posterior(X, se).log_density.mean())

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return super().get_feature_names_out(input_features)[self._estimates]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _positions(self) -> list[int]:
        given = [self.se_columns] if isinstance(self.se_columns, str | int | np.integer) else self.se_columns
        names = list(getattr(self, "feature_names_in_", []))
        count = self.n_features_in_
        places = {name: place for place, name in enumerate(names)}
        places |= {place: place % count for place in range(-count, count)}
        for column in [] if given is None else given:
            if column not in places:
                raise unknown("column", column, names or map(str, range(count)), "X has")
        return [] if given is None else [places[column] for column in given]

    def _rows(self, table: Array, se: Any) -> dict[str, Any]:
        values = table[:, self._estimates]
        if self._errors and se is not None:
            raise InputError("Give se_columns or se=, not both.")
        errors = table[:, self._errors] if self._errors else np.asarray(self.se if se is None else se, float)
        if errors.shape == (len(values),) and values.shape[1] == 1:
            errors = errors[:, None]
        if errors.shape not in ((), values.shape[1:], values.shape):
            raise InputError(
                f"se has shape {errors.shape}. It must be a number, or have shape {values.shape[1:]} "
                f"or {values.shape}."
            )
        rows = {"y": values, "se": np.broadcast_to(errors, values.shape)}
        return {name: part[:, 0] for name, part in rows.items()} if values.shape[1] == 1 else rows
