"""The result of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from empbayes import registry
from empbayes._base.errors import InputError
from empbayes._base.plottable import Plottable
from empbayes._base.saveable import Saveable
from empbayes.certificate.entry import bracket_gap
from empbayes.fitting import config
from empbayes.fitting.species import Sightings
from empbayes.kernels.dataset import Dataset, Layout
from empbayes.numerics.box import Box
from empbayes.priors.base import DiscretePrior
from empbayes.priors.bayes import Bayes, RowsUnderPrior
from empbayes.solver.loop import Record

if TYPE_CHECKING:
    from empbayes.fitting.model import MixingModel

ATOMS_SHOWN = 10
PARTS = ("kernel", "objective", "backend", "atoms")


class Outline(NamedTuple):
    """What a fit says of its model and rows: the parts' names, and counts."""

    kernel: str
    objective: str
    backend: str
    atoms: str
    tol: float
    rows: int
    weight: float
    left_out: tuple[str, ...]
    layout: Layout


@dataclass(frozen=True, eq=False, repr=False)
class Fit(RowsUnderPrior, Saveable, Plottable):
    """A fitted prior. `log_likelihood` is the weighted sum over the rows used, with every constant."""

    model: MixingModel
    data: Dataset
    prior: DiscretePrior
    log_likelihood: float
    history: tuple[Record, ...]
    bounds: Box | None = None  # on theta; None for the whole of the kernel's support

    @property
    def gap(self) -> float:
        """How much better, per row, any prior on the allowed atoms could be, as found by a search."""
        return self.history[-1].gap

    @property
    def loss(self) -> float:
        """The objective's value: minus the mean log-likelihood, or the L2 criterion."""
        return self.history[-1].loss

    @property
    def converged(self) -> bool:
        return self.gap <= self.outline.tol

    @cached_property
    def outline(self) -> Outline:
        model, data = self.model, self.data
        return Outline(
            registry.name_of("kernel", model.kernel),
            registry.name_of("objective", model.objective),
            registry.name_of("backend", model),
            registry.name_of("atoms", model.atoms),
            model.tol,
            int(data.fitted.sum()),
            float(data.rows.weights[data.fitted].sum()),
            tuple(f"{count:,} {cause}" for cause, count in data.left_out().items() if count),
            data.layout,
        )

    def certify(self, tol: float = 1e-6, max_seconds: float | None = None) -> float:
        """A proven bound on how much higher, per row, the log-likelihood of any prior within the bounds is.

        It exceeds the true gap by at most `tol` and an allowance for rounding. After `max_seconds` the bound
        reached so far is returned, which is looser and still proven.
        """
        return bracket_gap(self, tol, max_seconds).upper

    def unseen(self) -> float:
        """For truncated counts, a lower bound on the species missed. No data can give an upper one."""
        return Sightings(self.data, self.prior).unseen()

    def new_species(self, effort: float = 1.0) -> float:
        """For truncated counts, how many new species to expect from `effort` times as much looking again."""
        return Sightings(self.data, self.prior).new_species(effort)

    def _bayes(self, y: Any, columns: Mapping[str, Any]) -> Bayes:
        return Bayes(self._rows(y, columns), self.model.settings.device, self.model.settings.threads)

    def _rows(self, y: Any, columns: Mapping[str, Any]) -> Dataset:
        if y is None:
            return self.data
        data = Dataset.check(config.part("kernel", self.prior.kernel), y, None, columns)
        self.outline.layout.check_like(data.layout)
        return data

    def __repr__(self) -> str:
        outline = self.outline
        left_out, per_row = ", ".join(outline.left_out), self.log_likelihood / outline.weight
        verdict = "converged" if self.converged else f"NOT converged: above {outline.tol:g}"
        lines = {
            "model": ", ".join(f"{kind} {getattr(outline, kind)}" for kind in PARTS),
            "rows": f"{outline.rows:,} fitted" + (f"; left out: {left_out}" if left_out else ""),
            "log-likelihood": f"{self.log_likelihood:,.4f} ({per_row:.7f} a row)",
            "gap": f"{self.gap:.1e} ({verdict})",
            "atoms": f"{len(self.prior):,}" + ", the heaviest being" * (len(self.prior) > ATOMS_SHOWN),
        }
        text = [f"{label:<16}{value}" for label, value in lines.items()]
        for atom in np.sort(np.argsort(-self.prior.weights)[:ATOMS_SHOWN]):
            place = "".join(f"{value:>13.6g}" for value in self.prior.points[atom])
            text.append(f"{self.prior.weights[atom]:>22.2%} at{place}")
        return "\n".join(text)


class LoadedFit(Fit):
    """A fit from a file, which holds neither the rows nor the solver."""

    def __init__(
        self, prior: DiscretePrior, log_likelihood: float, history: tuple[Record, ...], outline: Outline
    ) -> None:
        vars(self).update(prior=prior, log_likelihood=log_likelihood, history=history, outline=outline)

    @property
    def data(self) -> Dataset:
        raise InputError(
            "This needs the fitted rows, which a saved fit does not hold. Give rows, as in "
            "fit.posterior_mean(y, se=se), or fit them again with eb.fit(y, se=se, init=fit)."
        )

    @property
    def model(self) -> MixingModel:
        raise InputError("A saved fit holds neither its rows nor its solver. fit.outline names its parts.")

    def _bayes(self, y: Any, columns: Mapping[str, Any]) -> Bayes:
        return Bayes(self._rows(y, columns))
