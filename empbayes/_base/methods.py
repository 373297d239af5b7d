"""Documented methods of low layers whose work is done by higher ones.

These are the only imports that point up. Each is made when its method is called, so that Matplotlib and Pyro
are loaded only if they are used.
"""

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from empbayes.denoising.posterior import Posterior


class Saveable:
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write what was learned, without the rows, for `eb.load`."""
        from empbayes.saving import save

        save(self, path)


def smooth_ends(units: Any, data: Any, box: Any, settings: Any) -> Any:
    """For `Fit.shared`: the intervals of the free numbers under a smooth prior, as `denoise` finds them."""
    from empbayes.denoising.long_tables import ends_under_mixtures

    return ends_under_mixtures(units, data, box, settings)


class Plottable:
    def plot(self: Any, kind: str | None = None, **options: Any) -> Any:
        """A Matplotlib figure: an overview, or one `kind` of plot."""
        from empbayes.plots import plot

        return plot(self, kind, **options)

    def report(self: Any, path: Any, **options: Any) -> None:
        """Write one self-contained HTML page."""
        from empbayes.plots.report import write_report

        write_report(self, path, **options)

    def _repr_html_(self) -> str:
        from empbayes.plots.notebook import as_html

        return as_html(self)


class PriorMethods(Saveable):
    def to_pyro(self: Any, dtype: Any = None, device: Any = None) -> Any:
        """A Pyro distribution over theta, by default with torch's dtype and device."""
        from empbayes.pyro.distributions import distribution_of

        return distribution_of(self, dtype, device)

    def posterior(
        self: Any, y: Any, *, kernel: Any = None, null: Any = "auto", device: Any = "cpu", **columns: Any
    ) -> Posterior:
        """Exact Bayes for these rows. Signs are taken against `null`."""
        from empbayes.denoising.learned import under

        return under(self, y, kernel, null, device, columns)
