"""Allow for selection in how rows are read, where it was stated or the rows show it."""

from collections.abc import Callable
from typing import Any

from empbayes._base.errors import InputError
from empbayes.denoising.corrections.own_noise import own_noise
from empbayes.denoising.corrections.reading import Reader
from empbayes.fitting.selecting import is_auto, selected
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.selection.significance import Significance

# An error quoted as a share of y leaves an edge at a large z-score too, so beyond this that is checked for.
USUAL_REACH = 6.0


def with_selection(
    reader: Reader, selection: Any, data: Dataset, read: Callable[[Reader], Dataset]
) -> Reader:
    """`data` is the rows as `reader` reads them, and `read` gives them under another."""
    looks = is_auto(selection)
    if selection is None or (looks and (reader.empirical_null or data.theta_shape)):
        return reader
    if reader.empirical_null:
        raise InputError(
            'null="empirical" needs the central peak of the z-scores, which a selection distorts.'
        )
    # A test favours errors that came out too small, and moderation would take those for the true ones.
    tested = Reader(as_kernel("student_t")) if reader.moderation else reader
    kernel = selected(tested.kernel, selection, lambda: data if tested is reader else read(tested))
    if not isinstance(kernel, Selected) or (looks and _has_errors_from_y(reader, kernel, data)):
        return reader
    return Reader(kernel)


def _has_errors_from_y(reader: Reader, kernel: Selected, data: Dataset) -> bool:
    assert isinstance(kernel.rule, Significance)
    if reader.noticing_counts(data, repair=False).origin:
        return True
    if kernel.rule.critical() < USUAL_REACH or "se" not in data.given:
        return False
    rows, errors = data.select(data.fitted), data.precisions()[data.fitted, 0]
    return bool(errors.min() < errors.max()) and own_noise(rows.y.ravel(), errors, rows.weights) is not None
