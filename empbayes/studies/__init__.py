"""The studies, by name. A new study is a function from a `Run` to a `Report`, and one line here.

Nothing heavy is imported until a study is loaded.
"""

from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from empbayes.studies.report import Report
    from empbayes.studies.run import Run


class Study(NamedTuple):
    home: str  # module.function, within this package
    summary: str
    data: str | None = None  # the file that the user must supply, if any

    def load(self) -> Callable[[Run], Report]:
        module, function = self.home.split(".")
        study: Callable[[Run], Report] = getattr(import_module(f"{__name__}.{module}"), function)
        return study


STUDIES = {
    "calibration": Study(
        "calibration.study", "Coverage, error and false calls of denoise, beside their targets"
    ),
    "many_dimensions": Study(
        "many_dimensions.study", "Squared error and coverage in 5 to 100 dimensions, beside their targets"
    ),
    "table1": Study("densities.table1", "Wager's Table 1: four density estimators, spike and uniform prior"),
    "table2": Study("densities.table2", "Wager's Table 2: the same, triangle prior"),
    "deconvolution": Study("deconvolution.study", "The NLP's prior beside kernel deconvolution"),
    "robustness": Study("robustness.study", "The NLP under Student-t noise that is fitted as normal"),
    "four_points": Study("plane.four_points", "Densities and denoised rows: four points in the plane"),
    "circle": Study("plane.circle", "The same for a circle"),
    "two_circles": Study("plane.two_circles", "The same for two circles"),
    "rates": Study("rates.study", "Hellinger risk, regret and Wasserstein error against the number of rows"),
    "stars": Study("catalogues.stars", "A simulated colour-magnitude diagram, raw and denoised"),
    "apogee": Study(
        "catalogues.apogee",
        "APOGEE abundances, raw and denoised (needs --data)",
        "a table with the columns mg_fe, si_fe, mg_fe_se and si_fe_se",
    ),
    "backends": Study("backends.study", "Gap against time for every installed backend"),
}
