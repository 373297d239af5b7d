"""The pictures that fits and posteriors share. Matplotlib is imported only when one is asked for."""

from typing import Any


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
