"""The result of a fit whose rows were streamed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from empbayes import registry
from empbayes._base.errors import InputError
from empbayes.fitting.result import Fit, LoadedFit, Outline
from empbayes.kernels.dataset import Dataset
from empbayes.priors.base import DiscretePrior
from empbayes.priors.bayes import Bayes
from empbayes.solver.loop import Record
from empbayes.streaming.bayes import PiecewiseBayes
from empbayes.streaming.first_pass import Census
from empbayes.streaming.source import Source

if TYPE_CHECKING:
    from empbayes.fitting.model import MixingModel


class StreamedFit(Fit):
    """It knows where its rows are, and holds none."""

    _own: PiecewiseBayes

    def __init__(
        self,
        model: MixingModel,
        source: Source,
        census: Census,
        prior: DiscretePrior,
        log_likelihood: float,
        history: tuple[Record, ...],
    ) -> None:
        parts = {"kernel": model.kernel, "objective": model.objective, "backend": model, "atoms": model.atoms}
        kernel, objective, backend, atoms = (registry.name_of(kind, part) for kind, part in parts.items())
        left_out = tuple(f"{count:,} {cause}" for cause, count in census.left_out.items() if count)
        outline = Outline(
            kernel, objective, backend, atoms, model.tol, census.rows, census.weight, left_out, census.layout
        )
        own = PiecewiseBayes(
            source, model.kernel, census.theta_shape, model.settings.device, model.settings.threads
        )
        vars(self).update(model=model, prior=prior, log_likelihood=log_likelihood, history=history)
        vars(self).update(outline=outline, _own=own)

    @property
    def data(self) -> Dataset:
        raise InputError(
            "This needs the fitted rows in memory, and these were streamed from a file or from Dask. "
            "Load them, or some of them, and fit those with eb.fit(y, se=se, init=fit)."
        )

    def _checked(self, y: Any, columns: Mapping[str, Any]) -> Bayes | PiecewiseBayes:
        return self._own if y is None and not columns else super()._checked(y, columns)

    def without_rows(self) -> LoadedFit:
        return LoadedFit(self.prior, self.log_likelihood, self.history, self.outline)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled map would be all its rows."""
        return LoadedFit, (self.prior, self.log_likelihood, self.history, self.outline)

    def save(self, path: str | os.PathLike[str]) -> None:
        self.without_rows().save(path)
