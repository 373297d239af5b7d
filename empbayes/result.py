"""The result of a fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from empbayes import registry
from empbayes.bayes import Bayes, RowsUnderPrior
from empbayes.dataset import Dataset
from empbayes.loop import Record
from empbayes.prior import DiscretePrior
from empbayes.species import Sightings

if TYPE_CHECKING:
    from empbayes.model import MixingModel

ATOMS_SHOWN = 10


@dataclass(frozen=True, eq=False, repr=False)
class Fit(RowsUnderPrior):
    """A fitted prior. `log_likelihood` is the weighted sum over the rows used, with every constant."""

    model: MixingModel
    data: Dataset
    prior: DiscretePrior
    log_likelihood: float
    history: tuple[Record, ...]

    @property
    def gap(self) -> float:
        """How much better, per row, any prior on the allowed atoms could be."""
        return self.history[-1].gap

    @property
    def loss(self) -> float:
        """The objective's value: minus the mean log-likelihood, or the L2 criterion."""
        return self.history[-1].loss

    @property
    def converged(self) -> bool:
        return self.gap <= self.model.tol

    def unseen(self) -> float:
        """For truncated counts, a lower bound on the species missed. No data can give an upper one."""
        return Sightings(self.data, self.prior).unseen()

    def new_species(self, effort: float = 1.0) -> float:
        """For truncated counts, how many new species to expect from `effort` times as much looking again."""
        return Sightings(self.data, self.prior).new_species(effort)

    def _bayes(self, y: Any, columns: Mapping[str, Any]) -> Bayes:
        data = self.data if y is None else Dataset.check(self.model.kernel, y, None, columns)
        self.data.check_like(data)
        return Bayes(data, self.model.settings.device)

    def plot(self, kind: str | None = None, **options: Any) -> Any:
        """A Matplotlib figure: an overview, or one `kind` of plot."""
        from empbayes.plots import plot

        return plot(self, kind, **options)

    def report(self, path: Any, **options: Any) -> None:
        """Write one self-contained HTML page."""
        from empbayes.plots.report import write_report

        write_report(self, path, **options)

    def _repr_html_(self) -> str:
        from empbayes.plots.notebook import as_html

        return as_html(self)

    def __repr__(self) -> str:
        model, used = self.model, self.data.fitted
        parts = {"kernel": model.kernel, "objective": model.objective, "backend": model, "atoms": model.atoms}
        left_out = [f"{count:,} {cause}" for cause, count in self.data.left_out().items() if count]
        per_row = self.log_likelihood / self.data.rows.weights[used].sum()
        verdict = "converged" if self.converged else f"NOT converged: above {model.tol:g}"
        lines = {
            "model": ", ".join(f"{kind} {registry.name_of(kind, part)}" for kind, part in parts.items()),
            "rows": f"{used.sum():,} fitted" + (f"; left out: {', '.join(left_out)}" if left_out else ""),
            "log-likelihood": f"{self.log_likelihood:,.4f} ({per_row:.7f} a row)",
            "gap": f"{self.gap:.1e} ({verdict})",
            "atoms": f"{len(self.prior):,}" + ", the heaviest being" * (len(self.prior) > ATOMS_SHOWN),
        }
        text = [f"{label:<16}{value}" for label, value in lines.items()]
        for atom in np.sort(np.argsort(-self.prior.weights)[:ATOMS_SHOWN]):
            place = "".join(f"{value:>13.6g}" for value in self.prior.points[atom])
            text.append(f"{self.prior.weights[atom]:>22.2%} at{place}")
        return "\n".join(text)
