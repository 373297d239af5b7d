"""The result of a fit."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes._base.methods import Plottable, Saveable
from empbayes._base.threads import single_threaded_libraries
from empbayes.certificate.entry import bracket_gap
from empbayes.fitting import long_tables
from empbayes.fitting.confidence import Localization, given_row
from empbayes.fitting.rows_under_prior import Figure, RowsUnderPrior, of_rows
from empbayes.fitting.species import Sightings
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset, Layout, checked_rows
from empbayes.kernels.selection.base import Selected, effects_of
from empbayes.numerics import Box
from empbayes.priors import DiscretePrior
from empbayes.solver.loop import Record
from empbayes.solver.settings import Settings
from empbayes.streaming.source import Piece, Source
from empbayes.units.model import UnitModel
from empbayes.units.prediction import predicted, unit_labels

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

    prior: DiscretePrior
    log_likelihood: float
    history: tuple[Record, ...]
    outline: Outline
    solver: MixingModel | None = None  # a saved fit has neither this nor rows
    rows: Dataset | Source | None = None
    bounds: Box | None = None  # on theta; None for the whole of the kernel's support
    unit_model: UnitModel | None = None  # for a long table

    @property
    def model(self) -> MixingModel:
        if self.solver is None:
            raise InputError(
                "A saved fit holds neither its rows nor its solver. fit.outline names its parts."
            )
        return self.solver

    @property
    def data(self) -> Dataset:
        """The fitted rows, if they are in memory."""
        if isinstance(rows := self._own_rows(), Dataset):
            return rows
        raise InputError(
            "This needs the fitted rows in memory, and these were streamed from a file or from Dask. "
            "Load them, or some of them, and fit those with eb.fit(y, se=se, init=fit)."
        )

    def without_rows(self) -> Fit:
        """The fit without its rows and solver, which is what `save` writes."""
        return Fit(
            self.prior, self.log_likelihood, self.history, self.outline, unit_model=self._with_intervals
        )

    @cached_property
    def _with_intervals(self) -> UnitModel | None:
        if self.unit_model is None or self.solver is None or self.bounds is None:
            return self.unit_model
        return long_tables.with_intervals(self.solver, self.unit_model, self.data, self.prior, self.bounds)

    @property
    def shared(self) -> Any:
        """The shared parameters, as a pandas table by name: estimate, se, low and high (90%).

        Each interval holds that of the profile likelihood and that of a smooth prior. They are found on first
        use.
        """
        return (
            self._with_intervals.effects if self._with_intervals else effects_of(self.prior.kernel)
        ).frame()

    @property
    def units(self) -> Any:
        """The labels of a long table's units, in order of first appearance. Results have a row for each."""
        return unit_labels(self.unit_model, self.data)

    def predict(self, data: Any = None, **columns: Any) -> Array:
        """The mean outcome of new observations, for known and new units."""
        rows = self.rows if isinstance(self.rows, Dataset) else None
        return predicted(self.unit_model, self.prior, rows, data, columns)

    def _figure(self, figure: Figure, y: Any, columns: Mapping[str, Any]) -> Array:
        if self.unit_model is None or (y is None and not columns):
            return super()._figure(figure, y, columns)
        return of_rows(figure, self.prior, self.unit_model.read(y, columns), self._settings)

    def __getstate__(self) -> dict[str, Any]:
        """Streamed rows are left out, since pickling a memory map would copy all of it."""
        return vars(self.without_rows() if isinstance(self.rows, Source) else self)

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

    def certify(self, tol: float = 1e-6, max_seconds: float | None = None) -> float:
        """A proven bound on how much higher, per row, the log-likelihood of any prior within the bounds is.

        It exceeds the true gap by at most `tol` and an allowance for rounding. After `max_seconds` the bound
        reached so far is returned, which is looser and still proven.
        """
        return bracket_gap(self.data, self.prior, self.bounds, self.model.settings, tol, max_seconds).upper

    def confidence(
        self, function: Callable[[Array], Any], given: Mapping[str, Any] | None = None, level: float = 0.95
    ) -> tuple[float, float]:
        """An interval for the mean of `function(theta)` that assumes nothing about the prior's shape.

        Parameters
        ----------
        function : callable
            From an array of values of theta to a number for each.
        given : dict, optional
            One row's y and noise. The mean is then over that row's posterior, and not over the prior.
        level : float, default 0.95
            The least chance that the interval holds the true value.

        Returns
        -------
        (low, high)
            The range over all priors that fit the rows. An end may be infinite.

        Examples
        --------
        >>> import empbayes as eb
        >>> fit = eb.fit([0, 1, 2, 3], weights=[600, 280, 90, 30], kernel="poisson")
        >>> low, high = fit.confidence(lambda theta: theta, given={"y": 0})
        >>> low < 280 / 600 < high
        True
        """
        if self.unit_model is not None and (given is not None or self.unit_model.labels):
            raise InputError(
                "For a long table, confidence takes neither shared parameters, whose errors it would leave "
                "out, nor given. Use the population of eb.denoise."
            )
        with single_threaded_libraries(self.model.settings.threads):
            row = None if given is None else given_row(self.data, given)
            return self._localization.interval(function, row, level)

    @cached_property
    def _localization(self) -> Localization:
        return Localization(self.data, self.prior, self.bounds or self.data.box(None))

    def unseen(self) -> float:
        """For truncated counts, a lower bound on the species missed. No data can give an upper one."""
        return Sightings(self.data, self.prior).unseen()

    def new_species(self, effort: float = 1.0) -> float:
        """For truncated counts, how many new species to expect from `effort` times as much looking again."""
        return Sightings(self.data, self.prior).new_species(effort)

    def _own_rows(self) -> Dataset | Source:
        if self.rows is None:
            raise InputError(
                "This needs the fitted rows, which a saved fit does not hold. Give rows, as in "
                "fit.posterior_mean(y, se=se), or fit them again with eb.fit(y, se=se, init=fit)."
            )
        return self.rows

    def _new_rows(self, arguments: Piece) -> Dataset:
        data = checked_rows(as_kernel(self.prior.kernel), arguments)
        self.outline.layout.check_like(data.layout)
        return data

    @property
    def _settings(self) -> Settings | None:
        return None if self.solver is None else self.solver.settings

    def _shared_lines(self) -> dict[str, str]:
        if (units := self.unit_model) is None or not units.labels:
            return {}
        values = zip(units.labels, units.values(units.free), strict=True)
        lines = [f"{name} = {value:.5g}" for name, value in values]
        return {
            "": "The gap is for the prior, given the shared parameters.",
            "shared": f"\n{'':<16}".join(lines),
        }

    def __repr__(self) -> str:
        outline = self.outline
        left_out, per_row = ", ".join(outline.left_out), self.log_likelihood / outline.weight
        verdict = "converged" if self.converged else f"NOT converged: above {outline.tol:g}"
        noun = "unit" if self.unit_model else "row"
        lines = {
            "model": ", ".join(f"{kind} {getattr(outline, kind)}" for kind in PARTS),
            f"{noun}s": f"{outline.rows:,} fitted" + (f"; left out: {left_out}" if left_out else ""),
            "log-likelihood": f"{self.log_likelihood:,.4f} ({per_row:.7f} a {noun})",
            "gap": f"{self.gap:.1e} ({verdict})",
            **self._shared_lines(),
            **({"selection": f"only {kernel}"} if isinstance(kernel := self.prior.kernel, Selected) else {}),
            "atoms": f"{len(self.prior):,}" + ", the heaviest being" * (len(self.prior) > ATOMS_SHOWN),
        }
        text = [f"{label:<16}{value}" for label, value in lines.items()]
        for atom in np.sort(np.argsort(-self.prior.weights)[:ATOMS_SHOWN]):
            place = "".join(f"{value:>13.6g}" for value in self.prior.points[atom])
            text.append(f"{self.prior.weights[atom]:>22.2%} at{place}")
        return "\n".join(text)
