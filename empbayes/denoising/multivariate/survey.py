"""A survey's rows as a table, with the fits that the families for many coordinates share."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, ward
from torch import Tensor

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.denoising.multivariate.covariance import Form
from empbayes.denoising.multivariate.normal_fit import fit_normal, widened
from empbayes.denoising.survey import Survey
from empbayes.kernels import NormalLikelihood
from empbayes.kernels.general import likelihood_of
from empbayes.priors import FactorMixturePrior, FactorNormal
from empbayes.priors.factor_mixture import normal_form

MOST_NUMBERS = 2_000_000  # the most rows × coordinates to learn from
MOST_SEARCHED = 4000  # the most rows used to choose the number of groups
MOST_LINKED = 2000  # the most rows in Ward's tree, whose cost grows with their square
OUTLYING = 10.0  # a row this many spreads from the centre would set a normal's scale, and may be left out


def has_normal_vectors(survey: Survey) -> bool:
    """Whether theta is an unbounded vector under normal noise, or Student's t with a variance."""
    problem = survey.problem
    if survey.dimension == 1 or not survey.link.is_identity:
        return False
    few = problem.rows.take(slice(None, None, 1 + len(problem.rows) // 50))
    normal = likelihood_of(problem.kernel, few, problem.device).as_normal()
    return normal is not None and (normal.df is None or float(normal.df.median()) > 2)


def branch_shares(table: NormalLikelihood, tree: Array, count: int) -> Tensor:
    """The rows' shares, (at most `count`, rows), in the top branches of their tree."""
    labels = fcluster(tree, count, "maxclust")
    return table.tensor(1.0 * (labels == np.unique(labels)[:, None]))


class VectorSurvey:
    def __init__(self, survey: Survey) -> None:
        if not has_normal_vectors(survey):
            raise InputError(
                'This prior needs normal or Student\'s t noise on over 2 df, and no bounds. Try prior="auto".'
            )
        self.survey, self._most = survey, MOST_NUMBERS // survey.dimension

    def likelihood(self, rows: Rows) -> NormalLikelihood:
        return normal_form(likelihood_of(self.survey.problem.kernel, rows, self.survey.problem.device))

    def sample(self, count: int | None = None) -> NormalLikelihood:
        """At most so many rows, which keep the telling ones and weigh as much as all the rows do."""
        count, rows = min(count or self._most, self._most), self.survey.problem.rows
        return self.likelihood(rows if len(rows) <= count else self.survey.telling.sample(count))

    @classmethod
    def of(cls, survey: Survey) -> VectorSurvey:
        vectors: VectorSurvey = survey.remembered(cls, lambda: cls(survey))
        return vectors

    def trimmed(self, count: int) -> NormalLikelihood:
        """At most so many rows with normal errors, without up to 1% that would set a normal's scale."""
        rows, (centre, spread, _) = self.survey.at_most(min(count, self._most)), self.survey.scales
        far = (np.abs(rows.centres - centre) / np.hypot(spread, rows.widths)).max(axis=1)
        order = np.argsort(-far)
        share = int(np.searchsorted(rows.weights[order].cumsum(), 0.01 * rows.weights.sum()))
        limit = max(OUTLYING, float(far[order[min(share + 1, len(far) - 1)]]))
        return self.likelihood(rows.take(far <= limit)).without_df()

    @cached_property
    def table(self) -> NormalLikelihood:
        return self.trimmed(self._most)

    @cached_property
    def searched(self) -> NormalLikelihood:
        return self.trimmed(MOST_SEARCHED)

    def normal(self, form: Form) -> FactorNormal:
        def fit() -> FactorNormal:
            if form != "diagonal":
                return fit_normal(self.table, self.normal("factors" if form == "full" else "diagonal"), form)
            centre, spread, _ = self.survey.scales
            return fit_normal(self.table, FactorNormal.diagonal(centre, spread**2), form)

        normal: FactorNormal = self.survey.remembered(form, fit)
        return normal

    @cached_property
    def _tree(self) -> tuple[NormalLikelihood, Array]:
        """Ward's tree of the rows, after a normal prior has denoised them and filled missing values."""
        table, normal = self.trimmed(MOST_LINKED), self.normal("factors")
        points = normal.convolution(table).means[0].cpu().numpy()
        return table, ward((points - normal.mean) / np.sqrt(self.survey.scales[2] ** 2 + normal.variances))

    def groups(self, count: int) -> tuple[NormalLikelihood, Tensor]:
        """Some rows, and their shares, (at most `count`, rows), in a first split into groups."""
        if count < 2 or len(self.table) < 2:
            return self.searched, torch.ones_like(self.searched.weights)[None]
        table, tree = self._tree
        return table, branch_shares(table, tree, count)

    def widened(self, normal: FactorNormal, shares: Tensor | None = None) -> FactorNormal:
        """Widen a normal by the uncertainty of its mean. `shares` is each row's membership in it."""
        table = self.table if shares is None else self.table.weighted(shares)
        spread = self.survey.scales[1]
        # A rare coordinate must not borrow the others' variance: nothing would show that to be wrong.
        normal = normal._replace(variances=normal.variances + np.minimum(8 * self.survey.rare, 3) * spread**2)
        return widened(table, normal, 1.5 * spread)

    def mixture(self, sizes: Array, normals: Sequence[FactorNormal]) -> FactorMixturePrior:
        """The prior of these normals, each widened."""
        shares = FactorMixturePrior.of(sizes, normals).log_terms(self.table).softmax(dim=0)
        return self.prior(sizes, [self.widened(*pair) for pair in zip(normals, shares, strict=True)])

    def prior(
        self, weights: Array, normals: Sequence[FactorNormal], centre: Array | None = None
    ) -> FactorMixturePrior:
        """With the defensive components, which are about the rows' own centre unless another is given."""
        faint, middle, spreads = self.survey.defensive_components
        centre = middle if centre is None else centre
        defensive_components = [FactorNormal.diagonal(centre, spread**2) for spread in spreads]
        weights = np.append(weights / weights.sum(), faint)
        return FactorMixturePrior.of(weights, [*normals, *defensive_components], self.survey.problem.kernel)
