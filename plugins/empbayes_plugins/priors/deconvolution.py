"""A few normals, each with a covariance of its own."""

import empbayes as eb
from empbayes.arrays import check_count
from empbayes.denoising.structured.bench import Bench
from empbayes.denoising.structured.deconvolving import Deconvolved, deconvolved, started
from empbayes.denoising.structured.normal_fit import widened

COUNTS = 2, 3, 4, 6, 8, 11, 16, 22


class Deconvolution(eb.PriorFamily):
    """Extreme deconvolution, with two normals or more. `count` fixes their number."""

    def __init__(self, count: int | None = None) -> None:
        if count is not None:
            check_count("count", count, 1)
        self.count = count

    def learn(self, survey: eb.Survey) -> tuple[eb.Prior, str]:
        bench = Bench.of(survey)
        fits: list[Deconvolved] = []
        for count in (self.count,) if self.count else COUNTS:
            fits.append(
                deconvolved(bench.searched, *started(*bench.groups(count), bench.normal("diagonal")), 4)
            )
            scores = [fit.score for fit in fits]
            if len(fits) > 1 and scores[-1] < max(scores) and (len(fits) == 2 or scores[-2] < max(scores)):
                break
        best = max(fits, key=lambda fit: fit.score)
        best = deconvolved(bench.table, best.sizes, best.normals, 15)
        normals = [
            widened(bench.table.weighted(share), normal)
            for share, normal in zip(best.shares, best.normals, strict=True)
        ]
        return bench.prior(best.sizes, normals), f"{len(normals)} normals, each with its own covariance"
