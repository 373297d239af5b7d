"""A few clusters of one width, which may be zero. EM fits too many, and they are then merged."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

import empbayes as eb
from empbayes.data import Array
from empbayes.denoising import VectorSurvey, fit_normal
from empbayes.kernels import Dense, NormalLikelihood, inverted
from empbayes.priors import FactorMixturePrior, FactorNormal
from empbayes.registry import check_count
from empbayes_plugins.priors.structured import Structured

MOST_CLUSTERS = 150  # the most that EM starts from
LOSSES = 3  # the search ends after this many consecutive merges that clearly lower the score
MOST_NEIGHBOURS = 4  # that a cluster is stretched toward; each costs a factor
LEAST_OVERLAP = 0.01  # of a cluster's rows; less is not worth a factor's time
REACHES = 0.5, 0.4, 0.3, 0.2, 0.1  # shares of the way to a neighbour, tried from the longest


class _State(NamedTuple):
    sizes: Tensor  # (K,)
    centres: Tensor  # (K, d), from the overall mean
    information: Tensor  # (K, d): the precision of each centre
    within: FactorNormal
    log_likelihood: float = 0.0

    @property
    def score(self) -> float:
        """The log-likelihood less a penalty for each centre, close to that of Laplace's approximation."""
        price = 0.5 * (self.centres.shape[1] + 1) * (1 + self.sizes.log1p()).sum()
        return self.log_likelihood - float(price)


class Clusters(Structured):
    """Points, or normals of one diagonal covariance, joined where they overlap. `count` fixes how many."""

    def __init__(self, count: int | None = None) -> None:
        if count is not None:
            check_count("count", count, 1)
        self.count = count

    def of_vectors(self, vectors: VectorSurvey) -> tuple[eb.Prior, str]:
        sizes, normals = self._fitted(vectors)
        prior = vectors.mixture(sizes, _bridged(vectors.searched, sizes, normals))
        return prior, f"{len(normals)} cluster{'s' * (len(normals) > 1)} of one width"

    def sketch(self, survey: eb.Survey) -> eb.Prior:
        """Skip `_bridged`, which gives up likelihood for the sake of the intervals."""
        if survey.dimension == 1:
            return super().sketch(survey)
        vectors = VectorSurvey.of(survey)
        return vectors.mixture(*self._fitted(vectors))

    def _fitted(self, vectors: VectorSurvey) -> tuple[Array, list[FactorNormal]]:
        fit = _Fit(vectors)
        state = fit.settled(vectors.table, self._searched(vectors, fit), 20)
        within = state.within
        normals = [within._replace(mean=within.mean + centre) for centre in state.centres.cpu().numpy()]
        return state.sizes.cpu().numpy(), normals

    def _searched(self, vectors: VectorSurvey, fit: _Fit) -> _State:
        table, fewest = vectors.searched, self.count or 1
        first = max(min(int(2.5 * len(table) ** 0.5), len(table) // 3, MOST_CLUSTERS), fewest)
        best = state = fit.settled(table, fit.first_state(*vectors.groups(first)), 3)
        losses = 0
        while len(state.sizes) > fewest and losses < LOSSES:
            merges = min(1 + len(state.sizes) // 12, len(state.sizes) - fewest)
            before = state
            state = fit.settled(table, _merged(state, merges), 2 if merges > 1 else 4)
            if self.count or state.score > best.score:
                best = state
            losses = losses + 1 if state.score < min(before.score, best.score - 30) else 0
        return best


class _Fit:
    def __init__(self, vectors: VectorSurvey) -> None:
        self._rng, self._overall = vectors.survey.problem.rng, vectors.normal("diagonal")
        self._mean = vectors.table.tensor(self._overall.mean)
        self._between = vectors.table.tensor(1 / self._overall.variances)  # the centres' prior precision

    def first_state(self, table: NormalLikelihood, shares: Tensor) -> _State:
        state = _State(shares, shares, shares, self._overall)
        for _ in range(2):
            state = self._with_width(
                table, self._centred(table, shares, state.within, _Rows(table, state.within)), shares
            )
        return state

    def settled(self, table: NormalLikelihood, state: _State, steps: int) -> _State:
        """EM, where the width is refitted after every third step and the last."""
        rows = _Rows(table, state.within)
        for step in range(steps):
            terms = rows.log_terms(state.centres) + (state.sizes / state.sizes.sum()).log()[:, None]
            top = terms.amax(dim=0)
            shares = terms.sub_(top).clamp_(min=-60).exp_()
            total = shares.sum(dim=0)
            value = float((top + total.log()) @ table.weights)
            shares = shares.div_(total)[shares @ table.weights > 0.3 * table.weights.min()]
            done = step == steps - 1 or (step > 0 and abs(value - state.log_likelihood) < 0.3)
            state = self._centred(table, shares, state.within, rows)._replace(log_likelihood=value)
            if done or step % 3 == 2:
                state = self._with_width(table, state, shares)
                if done:
                    break
                rows = _Rows(table, state.within)
        return state

    def _centred(self, table: NormalLikelihood, shares: Tensor, within: FactorNormal, rows: _Rows) -> _State:
        weights = shares * table.weights
        centres, information = rows.centres(weights, self._between)
        return _State(weights.sum(dim=1), centres, information, within)

    def _with_width(self, table: NormalLikelihood, state: _State, shares: Tensor) -> _State:
        """Refit the clusters' width from each row's distance to a centre, drawn by the row's shares."""
        below = shares.cumsum(dim=0) < table.tensor(self._rng.random(len(table)))
        chosen = below.sum(dim=0).clamp_(max=len(shares) - 1)
        lags = table.standardised(state.centres[chosen])
        paid = round(float((1 - self._between / state.information).mean(dim=1).sum()))
        within = fit_normal(lags, state.within, "diagonal", 1, max(paid, 1))
        return state._replace(within=within._replace(mean=self._overall.mean))


class _Rows:
    """With one width, a row's likelihood is quadratic in the centre, so that EM is matrix products."""

    def __init__(self, table: NormalLikelihood, within: FactorNormal) -> None:
        convolution = within.convolution(table)
        self._log_marginal, self._score = convolution.log_marginal[0], convolution.score[0]
        self._full = isinstance(convolution, Dense)
        self._information = (
            convolution.information[0].flatten(1)
            if isinstance(convolution, Dense)
            else convolution.total_information(table.weights)[1]
        )

    def log_terms(self, centres: Tensor) -> Tensor:
        squares = (centres[:, :, None] * centres[:, None]).flatten(1) if self._full else centres**2
        return torch.addmm(self._log_marginal - 0.5 * squares @ self._information.T, centres, self._score.T)

    def centres(self, weights: Tensor, between: Tensor) -> tuple[Tensor, Tensor]:
        """The posterior means and precisions of the centres."""
        shared = len(self._information) == 1
        total, score = (
            (weights.sum(dim=1, keepdim=True) if shared else weights) @ self._information,
            weights @ self._score,
        )
        if not self._full:
            return score / (total + between), total + between
        covs = inverted(total.reshape(len(total), len(between), -1) + torch.diag(between))[0]
        return (covs @ score[:, :, None])[:, :, 0], 1 / covs.diagonal(dim1=1, dim2=2)


def _merged(state: _State, merges: int) -> _State:
    """Merge the pairs of clusters whose centres are hardest to tell apart."""
    sizes, centres, information = (part.clone() for part in state[:3])
    losses = ((centres[:, None] - centres) ** 2 / (1 / information[:, None] + 1 / information)).sum(dim=2)
    losses.fill_diagonal_(np.inf)
    kept = torch.ones_like(sizes, dtype=torch.bool)
    for _ in range(merges):
        one, other = divmod(int(losses.argmin()), len(sizes))
        share = information[other] / (information[one] + information[other])
        centres[one] = centres[one].lerp(centres[other], share)
        sizes[one], kept[other] = sizes[one] + sizes[other], False
        losses[[one, other]] = losses[:, [one, other]] = np.inf
    return _State(sizes[kept], centres[kept], information[kept], state.within)


def _bridged(table: NormalLikelihood, sizes: Array, normals: list[FactorNormal]) -> list[FactorNormal]:
    """Each cluster stretched toward those that it shares rows with, as far as the likelihood allows.

    Under noise, a string of points fits as well as the curve through them, but its intervals miss the values
    between. So the rows that two clusters share are taken to lie up to halfway from one to the other.
    """
    terms = FactorMixturePrior.of(sizes, normals).log_terms(table)
    shares = terms.softmax(dim=0)
    overlaps = ((shares * table.weights) @ shares.T).cpu().numpy()
    overlaps /= overlaps.sum(axis=1, keepdims=True) + 1e-300
    np.fill_diagonal(overlaps, 0)
    means, spans = np.array([normal.mean for normal in normals]), []
    for mean, overlap in zip(means, overlaps, strict=True):
        near = np.argsort(-overlap)[:MOST_NEIGHBOURS]
        near = near[overlap[near] > LEAST_OVERLAP]
        spans.append((means[near] - mean).T * np.sqrt(overlap[near]))
    # Points gain about a nat each from chance bumps along a curve: half by their place, half by their size.
    bar = float(terms.logsumexp(dim=0) @ table.weights) - len(normals)
    for reach in REACHES:
        trial = [normal._replace(factors=reach * span) for normal, span in zip(normals, spans, strict=True)]
        if FactorMixturePrior.of(sizes, trial).log_terms(table).logsumexp(dim=0) @ table.weights >= bar:
            return trial
    return normals
