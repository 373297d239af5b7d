"""Allow for selection in how rows are read, where it was stated or the rows show it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.denoising.corrections.own_noise import own_noise
from empbayes.denoising.corrections.reading import Reader, as_given
from empbayes.fitting.selecting import is_auto, selected
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.selection.significance import Significance

# An error quoted as a share of y leaves an edge at a large z-score too, so beyond this that is checked for.
USUAL_REACH = 6.0


def with_selection(
    reader: Reader, selection: Any, data: Dataset, y: Any, columns: Mapping[str, Any]
) -> Reader:
    """`data` is y and the columns as `reader` reads them."""
    looks = is_auto(selection)
    if selection is None or (looks and (reader.empirical_null or data.theta_shape)):
        return reader
    if reader.empirical_null:
        raise InputError(
            'null="empirical" needs the central peak of the z-scores, which a selection distorts.'
        )
    if reader.moderation and not looks and (data.theta_shape or not isinstance(selection, Significance)):
        raise InputError(
            "With df, the errors are moderated, and a selection must be eb.Significance on one column. For "
            'another, give kernel="student_t", which takes the errors as they are.'
        )

    def tested() -> tuple[Dataset, Array | None]:
        if not reader.moderation:
            return data, None
        noise = {name: values for name, values in columns.items() if name != "covariates"}
        plain, _, _, df = as_given(reader.kernel, y, data.rows.weights, noise, ())
        return plain, df

    kernel = selected(reader.kernel, selection, tested)
    if not isinstance(kernel, Selected) or (looks and _has_errors_from_y(reader, kernel, data)):
        return reader
    return replace(reader, kernel=kernel)


def _has_errors_from_y(reader: Reader, kernel: Selected, data: Dataset) -> bool:
    assert isinstance(kernel.rule, Significance)
    if reader.noticing_counts(data, repair=False).origin:
        return True
    if kernel.rule.critical() < USUAL_REACH or "se" not in data.given:
        return False
    rows, errors = data.select(data.fitted), data.precisions()[data.fitted, 0]
    return errors.min() < errors.max() and own_noise(rows.y.ravel(), errors, rows.weights) is not None
