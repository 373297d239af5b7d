"""The learned part of a posterior, which can be applied to new rows."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes._base.methods import Saveable
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.frames import from_frame
from empbayes.denoising.summary import model_summary
from empbayes.kernels.dataset import Dataset, Layout
from empbayes.kernels.selection.base import Rule, Selected, effects_of
from empbayes.priors import ConditionalPrior, PatternPrior, Prior
from empbayes.units.prediction import predicted

if TYPE_CHECKING:
    from empbayes.denoising.cross_validation import Score
    from empbayes.denoising.learned import Learned
    from empbayes.denoising.posterior import Posterior


class Applicable(Saveable):
    if TYPE_CHECKING:

        @property
        def learned(self) -> Learned: ...

        @property
        def layout(self) -> Layout: ...

    @property
    def prior(self) -> Prior:
        """The prior that gives the moments, intervals and draws."""
        return self.learned.prior

    @property
    def null_prior(self) -> Prior | tuple[Prior, ...] | None:
        """The prior that gives the sign and null figures: a joint one, or one for each coordinate."""
        priors = self.learned.null_priors
        if priors is None:
            return None if self.learned.null is None else self.prior
        return priors if len(priors) > 1 else priors[0]

    @property
    def selection(self) -> Rule | None:
        """The rule that the rows are taken to have been selected by, as it was given or found."""
        kernel = self.learned.reader.kernel
        return kernel.rule if isinstance(kernel, Selected) else None

    @property
    def noise_corr(self) -> Array | None:
        """(d, d): the correlation of the noise, if corr="estimate" learned it."""
        corr = self.learned.reader.corr
        return None if corr is None else corr.copy()

    @property
    def patterns(self) -> dict[str, float]:
        """The share of rows in each pattern of effects, largest first. One that is absent has none."""
        main = self.prior.base if isinstance(self.prior, ConditionalPrior) else self.prior
        found = main if isinstance(main, PatternPrior) else self.null_prior
        if not isinstance(found, PatternPrior):
            raise InputError('This result has no patterns. Denoise several columns with prior="patterns".')
        return found.shares

    @property
    def choice(self) -> str:
        """What prior was chosen, and why."""
        return self.learned.choice

    @property
    def scores(self) -> tuple[Score, ...]:
        """The held-out comparisons behind that choice, if there were any."""
        return self.learned.scores

    @property
    def shared(self) -> Any:
        """Shared parameters and covariates' effects, as a pandas table: estimate, se, low and high (90%).

        Effects on the location of a bounded theta, such as a rate or a chance, are on its logarithm or logit.
        """
        learned = self.learned
        own = learned.unit_model.effects if learned.unit_model else effects_of(learned.reader.kernel)
        return (own + learned.effects).frame()

    def predict(self, data: Any = None, **columns: Any) -> Array:
        """For a long table: the mean outcome of new observations.

        A model without rows takes every unit as new.
        """
        return predicted(self.learned.unit_model, self.prior, self._known_units, data, columns)

    @property
    def _known_units(self) -> Dataset | None:
        return None

    def apply(self, y: Any = None, **columns: Any) -> Posterior:
        """The posteriors of new rows, under the same learned prior.

        For a long table, y may be the table itself.
        """
        learned = self.learned
        with single_threaded_libraries(learned.threads, learned.device):
            if learned.unit_model is not None:
                return learned.posterior(learned.unit_model.read(y, columns))
            if y is None:
                raise InputError("apply needs y: the new rows, or their column in data=.")
            y, columns = from_frame(y, columns)
            data = learned.reader.read(y, None, columns)
            self.layout.check_like(data.layout)
            return learned.posterior(data)

    def corrected(self, y: Any, **columns: Any) -> dict[str, Any]:
        """`y`, `kernel` and the columns of some rows, after what was learned about their errors."""
        reader = self.learned.reader
        if reader.corrects:
            return reader.corrected(y, None, columns)[1]
        columns.pop("covariates", None)
        return {"y": y, "kernel": reader.kernel, **columns}


@dataclass(frozen=True, eq=False, repr=False)
class PosteriorModel(Applicable):
    """A posterior without its rows, as `eb.load` returns it. `apply` gives the posteriors of any rows."""

    learned: Learned
    layout: Layout

    def __repr__(self) -> str:
        return model_summary(self.learned)
