"""A few normals, each with a covariance of its own."""

import empbayes as eb
from empbayes._base.arrays import check_count
from empbayes.denoising.multivariate.deconvolving import Deconvolved, deconvolved, started
from empbayes.denoising.multivariate.survey import Bench
from empbayes_plugins.priors.structured import Structured

COUNTS = 2, 3, 4, 6, 8, 11, 16, 22
SKETCHED = 2, 4, 7, 12


class Deconvolution(Structured):
    """Extreme deconvolution, with two normals or more. `count` fixes their number."""

    def __init__(self, count: int | None = None) -> None:
        if count is not None:
            check_count("count", count, 1)
        self.count = count

    def of_vectors(self, bench: Bench) -> tuple[eb.Prior, str]:
        best = self._searched(bench, COUNTS, 4)
        best = deconvolved(bench.table, best.sizes, best.normals, 15)
        choice = f"{len(best.sizes)} normal{'s' * (len(best.sizes) > 1)}, each with its own covariance"
        return bench.mixture(best.sizes, best.normals), choice

    def sketch(self, survey: eb.Survey) -> eb.Prior:
        if survey.dimension == 1:
            return super().sketch(survey)
        bench = Bench.of(survey)
        best = self._searched(bench, SKETCHED, 3)
        best = deconvolved(bench.searched, best.sizes, best.normals, 3)
        return bench.mixture(best.sizes, best.normals)

    def _searched(self, bench: Bench, counts: tuple[int, ...], steps: int) -> Deconvolved:
        """More normals, until the score has fallen and stayed down."""
        fits: list[Deconvolved] = []
        for count in (self.count,) if self.count else counts:
            start = started(*bench.groups(count), bench.normal("diagonal"))
            fits.append(deconvolved(bench.searched, *start, steps))
            behind = len(fits) - 1 - max(range(len(fits)), key=lambda k: fits[k].score)
            if behind >= (2 if counts is COUNTS and len(fits) > 2 else 1):
                break
        return max(fits, key=lambda fit: fit.score)
