"""A few normals, each with a covariance of its own."""

import empbayes as eb
from empbayes.denoising import Deconvolved, VectorSurvey, deconvolved, normals_of_groups
from empbayes.registry import check_count
from empbayes_plugins.priors.structured import Structured

COUNTS = 2, 3, 4, 6, 8, 11, 16, 22  # the numbers of normals that are tried
SKETCHED = 2, 4, 7, 12  # a shorter list, for cross-validation


class Deconvolution(Structured):
    """Extreme deconvolution, with two normals or more. `count` fixes their number."""

    def __init__(self, count: int | None = None) -> None:
        if count is not None:
            check_count("count", count, 1)
        self.count = count

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        best = self._searched(vectors, COUNTS, 4)
        best = deconvolved(vectors.table, best.sizes, best.normals, 15)
        choice = f"{len(best.sizes)} normal{'s' * (len(best.sizes) > 1)}, each with its own covariance"
        return vectors.mixture(best.sizes, best.normals), choice

    def sketch(self, survey: eb.Survey) -> eb.Prior:
        if survey.dimension == 1:
            return super().sketch(survey)
        vectors = VectorSurvey.of(survey)
        best = self._searched(vectors, SKETCHED, 3)
        best = deconvolved(vectors.searched, best.sizes, best.normals, 3)
        return vectors.mixture(best.sizes, best.normals)

    def _searched(self, vectors: VectorSurvey, counts: tuple[int, ...], steps: int) -> Deconvolved:
        """Try more and more normals, until the score has fallen and stayed down."""
        fits: list[Deconvolved] = []
        for count in (self.count,) if self.count else counts:
            start = normals_of_groups(*vectors.groups(count), vectors.normal("diagonal"))
            fits.append(deconvolved(vectors.searched, *start, steps))
            behind = len(fits) - 1 - max(range(len(fits)), key=lambda k: fits[k].score)
            if behind >= (2 if counts is COUNTS and len(fits) > 2 else 1):
                break
        return max(fits, key=lambda fit: fit.score)
