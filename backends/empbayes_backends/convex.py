"""The problem on fixed atoms, handed whole to CVXPY.

The likelihood is an exponential-cone program (Koenker and Mizera 2014).

For the L2 objective on a line this is Wager's (2013) quadratic program: bin the rows at 0.01 sd, take an
FFT, and match the low frequencies, beyond which the noise has erased the signal. Other noise has no single
transform, and gets the same program from the objective's own quadratic form.
"""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from scipy import sparse

import empbayes as eb
from empbayes.data import Array
from empbayes.registry import optional
from empbayes_backends.stored import StoredMatrix

MAX_ATOMS, MAX_PAIRS = 5000, 20_000_000  # the whole program must fit in memory
# Clarabel's default, 0.99, stalls on the exponential cones. CVXPY's own default, OSQP, is far less accurate.
STEP_FRACTIONS = 0.8, 0.6, 0.9
BIN_WIDTH, MARGIN = 0.01, 8  # in standard errors; the margin keeps the FFT from wrapping around
MAX_BINS = 1 << 17
FAINTEST = 1e-9  # a frequency is dropped if the noise lets less than this share of it through


class Unsolved(eb.State):
    def __init__(self, prior: eb.DiscretePrior, atoms: Array, attempt: int = 0) -> None:
        super().__init__(prior)
        self.atoms, self.attempt = atoms, attempt


class Convex(eb.MixingModel):
    """An interior-point solve through CVXPY, on fixed atoms."""

    objectives = ("likelihood", "l2")
    takes_free_atoms = False
    default_atoms = "grid"
    default_tol = 1e-4  # binning alone can leave 4e-5

    def start(self, problem: eb.Problem, prior: eb.DiscretePrior, candidates: Array) -> Unsolved:
        optional("cvxpy", "cvxpy")
        pairs = 0 if self.objective.is_quadratic else len(candidates) * len(problem.rows)
        if len(candidates) > MAX_ATOMS or pairs > MAX_PAIRS:
            raise eb.InputError(
                f'Backend "cvxpy" takes at most {MAX_ATOMS:,} atoms, and for the likelihood {MAX_PAIRS:,} '
                f'rows × atoms; got {len(problem.rows):,} × {len(candidates):,}. Use "newton".'
            )
        return Unsolved(prior, candidates)

    def step(self, problem: eb.Problem, state: Unsolved, peaks: eb.Peaks) -> Unsolved | None:
        """Solve the whole program. If the loop still finds a gap, the next step tries other settings."""
        if state.attempt == len(STEP_FRACTIONS):
            return None
        import cvxpy as cp

        weights = cp.Variable(len(state.atoms), nonneg=True)
        if not self.objective.is_quadratic:
            loss = _likelihood_loss(problem, state.atoms, weights)
        elif (loss := _fourier_loss(problem, state.atoms, weights)) is None:
            loss = _quadratic_loss(problem, state, weights)
        options = dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], 1e-12)
        with warnings.catch_warnings(), suppress(cp.SolverError):
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            cp.Problem(cp.Minimize(loss), [cp.sum(weights) == 1]).solve(
                cp.CLARABEL, max_step_fraction=STEP_FRACTIONS[state.attempt], accept_unknown=True, **options
            )
        prior = state.prior
        if weights.value is not None and (weights.value > 1e-10).any():
            found = eb.DiscretePrior.on(state.atoms, weights.value * (weights.value > 1e-10))
            prior = min(prior, found, key=lambda each: problem.at(each).loss)
        return Unsolved(prior, state.atoms, state.attempt + 1)


def _likelihood_loss(problem: eb.Problem, atoms: Array, weights: Any) -> Any:
    import cvxpy as cp

    matrix = StoredMatrix(problem, atoms)
    dense = matrix.dense().T
    likelihoods = sparse.csr_array(dense * (dense > 1e-9 * matrix.shares[:, None]))
    return -(matrix.shares * len(dense)) @ cp.log(likelihoods @ weights)


def _fourier_loss(problem: eb.Problem, atoms: Array, weights: Any) -> Any:
    import cvxpy as cp

    rows, width = problem.rows, float(problem.unit[0])
    shared = all(len(values) == 1 for values in rows.columns.values())
    if not (problem.dimension == 1 and shared and problem.kernel.interpolates):
        return None
    y, step = rows.y.ravel(), BIN_WIDTH * width
    low = min(y.min(), atoms.min()) - MARGIN * width
    steps = (max(y.max(), atoms.max()) + MARGIN * width - low) / step
    if steps > MAX_BINS:
        return None
    bins = int(steps)
    # A row is shared between the two nearest bins, which makes the error of second order in their width.
    cell, part = np.divmod((y - low) / step, 1)
    shares = rows.weights / rows.weights.sum()
    histogram = sum(
        np.bincount(cell.astype(int) + i, shares * w, bins) for i, w in enumerate([1 - part, part])
    )
    lags = torch.from_numpy(np.fft.fftfreq(bins) * bins * step)
    noise = {name: torch.tensor(values.ravel()) for name, values in rows.columns.items()}
    transfer = np.fft.rfft(problem.kernel.log_prob(lags, lags[:1], **noise).exp().numpy() * step)
    kept = np.flatnonzero(np.abs(transfer) > FAINTEST)[1:]
    design = transfer[kept, None] * np.exp(-2j * np.pi * np.outer(kept, atoms[:, 0] - low) / (bins * step))
    target = np.fft.rfft(histogram)[kept]
    return cp.sum_squares(
        np.vstack([design.real, design.imag]) @ weights - np.append(target.real, target.imag)
    )


def _quadratic_loss(problem: eb.Problem, state: Unsolved, weights: Any) -> Any:
    import cvxpy as cp

    old, count = state.prior, len(state.atoms)
    points = np.concatenate([state.atoms, old.points])
    heights, hessian = problem.at(old).quadratic(points, np.empty((0, 0, problem.dimension)))
    linear = heights[:count] + hessian[:count, count:] @ old.weights
    values, vectors = np.linalg.eigh(hessian[:count, :count])
    kept = values > 1e-13 * values[-1]
    return 0.5 * cp.sum_squares((vectors[:, kept] * np.sqrt(values[kept])).T @ weights) - linear @ weights
