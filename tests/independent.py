"""Workloads with known shapes, and a check of a normal NPMLE's gap that uses nothing of the library's."""

import numpy as np
from scipy import optimize, stats
from scipy.special import logsumexp


def _ring(rng, n, radius):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.reshape(radius, (-1, 1)) * np.column_stack([np.cos(angle), np.sin(angle)])


def _sequence(rng, n):
    """A thin curve with a clump beside it, as in a diagram of stars."""
    along = rng.beta(2, 2, n)
    curve = np.column_stack([along, 8 * along**2])
    return np.where(rng.random((n, 1)) < 0.15, [0.9, 1.0], curve) + rng.normal(size=(n, 2)) * [0.03, 0.2]


PRIORS = {
    "spike": lambda rng, n: rng.uniform(-8, 8, n) * (rng.random(n) < 0.5),
    "triangle": lambda rng, n: 4 * (rng.random(n) - rng.random(n)),
    "square": lambda rng, n: rng.choice([0.0, 3.0], (n, 2)),
    "circle": lambda rng, n: _ring(rng, n, 3.0),
    "rings": lambda rng, n: _ring(rng, n, rng.choice([3.0, 6.0], n)),
    "sequence": _sequence,
    "clusters": lambda rng, n: rng.choice(3 * rng.normal(size=(10, 5)), n),
}


def workload(prior, noise, n, seed):
    """The arguments of `eb.fit`. `noise` is "equal", "varying", "small" or "correlated"."""
    rng = np.random.default_rng(seed)
    theta = PRIORS[prior](rng, n)
    if noise == "correlated":
        roots = np.eye(2) + rng.uniform(-0.4, 0.4, (n, 2, 2))
        return {"y": theta + (roots @ rng.normal(size=(n, 2, 1)))[..., 0], "cov": roots @ roots.mT}
    se = 1.0 if noise == "equal" else rng.uniform(0.5, 2, theta.shape)
    se = se * [0.03, 0.2] if noise == "small" else se
    return {"y": theta + se * rng.normal(size=theta.shape), "se": se}


class Check:
    """Of a discrete prior on rows with normal noise."""

    def __init__(self, rows, atoms, weights):
        self.y = np.reshape(rows["y"], (len(rows["y"]), -1))
        count, dimension = self.y.shape
        if "cov" in rows:
            cov = np.broadcast_to(rows["cov"], (count, dimension, dimension))
        else:
            se = np.broadcast_to(rows["se"], np.shape(rows["y"])).reshape(self.y.shape)
            cov = se[:, :, None] ** 2 * np.eye(dimension)
        self.precision, self.log_peak = np.linalg.inv(cov), -0.5 * np.linalg.slogdet(2 * np.pi * cov)[1]
        self.shares = np.broadcast_to(rows.get("weights", 1.0), count) / np.sum(rows.get("weights", count))
        self.atoms = np.reshape(atoms, (len(atoms), -1))
        terms = np.log(weights)[:, None] + np.array([self._log_prob(atom)[0] for atom in self.atoms])
        self.log_marginal = logsumexp(terms, axis=0)
        self.mean_log_likelihood = self.shares @ self.log_marginal
        self.posterior_mean = (np.exp(terms - self.log_marginal).T @ self.atoms).reshape(np.shape(rows["y"]))

    def _log_prob(self, point):
        score = np.einsum("nab,nb->na", self.precision, self.y - point)
        return self.log_peak - 0.5 * (score * (self.y - point)).sum(axis=1), score

    def _height(self, point):
        """log D, its gradient, and the precision of the rows that matter there."""
        log_prob, score = self._log_prob(point)
        terms = np.log(self.shares) + log_prob - self.log_marginal
        shares = np.exp(terms - terms.max())
        total = shares.sum()
        return (
            terms.max() + np.log(total),
            shares @ score / total,
            np.tensordot(shares, self.precision, 1) / total,
        )

    def _top(self, start):
        root = np.linalg.inv(np.linalg.cholesky(self._height(start)[2])).T

        def loss(steps):
            height, gradient, _ = self._height(start + root @ steps)
            return -height, -gradient @ root

        options = {"maxfun": 30, "gtol": 1e-6, "ftol": 1e-13}
        return -optimize.minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options=options).fun

    def gap(self, starts=150):
        """The highest log D that an ascent reaches from the atoms, and from random and badly fitted rows."""
        misfit = np.argsort(self.log_marginal - self.log_peak - np.log(self.shares))[: starts // 3]
        rows = np.union1d(misfit, np.random.default_rng(0).permutation(len(self.y))[:starts])
        return max(map(self._top, np.vstack([self.atoms, self.y[rows]])))


class CountCheck:
    """Of a discrete prior on Poisson or binomial counts."""

    def __init__(self, rows, atoms, weights):
        self.rows, self.y = rows, np.asarray(rows["y"])
        self.shares = np.broadcast_to(rows.get("weights", 1.0), len(self.y)) / np.sum(
            rows.get("weights", len(self.y))
        )
        terms = np.log(weights)[:, None] + self._log_prob(atoms)
        self.log_marginal, self.atoms = logsumexp(terms, axis=0), atoms
        self.mean_log_likelihood = self.shares @ self.log_marginal
        self.posterior_mean = atoms @ np.exp(terms - self.log_marginal)

    def _log_prob(self, points):
        if "trials" in self.rows:
            return stats.binom.logpmf(self.y, self.rows["trials"], points[:, None])
        return stats.poisson.logpmf(self.y, self.rows["exposure"] * points[:, None])

    def gap(self):
        """The highest log D at the atoms, at quantiles of the raw rates, and on a grid between those."""
        rates = self.y / self.rows.get("trials", self.rows.get("exposure"))
        grid = np.linspace(0, rates.max() ** 0.5, 300) ** 2
        points = np.r_[self.atoms, np.quantile(rates, np.linspace(0, 1, 300)), grid.clip(max=rates.max())]
        return logsumexp(self._log_prob(points) - self.log_marginal, b=self.shares, axis=1).max()
