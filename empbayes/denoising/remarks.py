"""What to say about side information, and about rows that were not taken as they came."""

from empbayes.denoising.corrections.correlation import looks_correlated
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.corrections.weighing import Weighed
from empbayes.kernels.projected import Projected
from empbayes.priors.trend import Trends


def remarks(trends: Trends | None, reader: Reader, rows: Weighed, use_noise: bool | None) -> list[str]:
    found = []
    if rows.data.covariates and not (trends and trends.uses_covariates):
        only = reader.variance_trends is not None
        found.append(
            "the covariates predict only the errors"
            if only
            else "the covariates did not help, and are not used"
        )
    if use_noise and not (trends and trends.uses_noise):
        found.append("the noise level does not vary enough to be used")
    if reader.origin is not None:
        effect = (
            "intervals that use the noise level are too narrow"
            if use_noise
            else "the noise level is not used"
        )
        advice = f": {reader.origin.advice}" if reader.origin.kernel else ""
        found.append(f"the errors seem computed from y, so {effect}{advice}")
    if reader.corr is None and looks_correlated(rows.data):
        found.append(
            'the noise looks correlated between columns, which makes false calls: try corr="estimate"'
        )
    data = rows.data
    if isinstance(data.kernel, Projected) and (
        count := data.kernel.unseen(data.select(data.fitted)).shape[1]
    ):
        found.append(f"no row sees {count} direction(s) of theta, so nothing is known along them")
    if rows.copies > 1:
        found.append(
            f"many rows are near copies, so about {rows.copies:,.0f} count as one while it is learned"
        )
    if rows.wild:
        found.append(f"{rows.wild:,} wild row(s), such as fill values, were not learned from")
    return found
