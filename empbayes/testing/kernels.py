"""Check a kernel against itself: its mass, shapes, derivatives and draws, and then a fit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, as_floats
from empbayes._base.errors import InputError
from empbayes.fitting import Fit, MixingModel
from empbayes.kernels import Evaluator, Kernel
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.priors import DiscretePrior
from empbayes.testing.faults import blamed, require
from empbayes.testing.masses import Masses, integrated, summed

LEVELS = np.array([0.02, 0.15, 0.3, 0.45, 0.6, 0.8, 0.97])  # not the median, where a kink may be
MASS_ERROR = 1e-3
DRAWS = 10_000
MAX_DISTANCE = 2.5 / DRAWS**0.5  # a right sampler exceeds this less than once in 100,000 times
BROADCAST = "It gets tensors that broadcast to (rows, atoms): use elementwise torch functions."


def check_kernel(kernel: Any, theta: Any, *, y: Any = None, normalised: bool = True, **columns: Any) -> None:
    """Raise `AssertionError`, saying what is wrong, unless the kernel is sound at these true values.

    The total mass is summed or integrated over the y that the kernel's `check` accepts.

    Parameters
    ----------
    kernel
        Anything that `eb.fit` takes as a kernel.
    theta : number or array
        True values inside the support, of shape (values, coordinates) for a vector.
    y : array, optional
        The rows at which to check. By default they are quantiles of the density, or draws from `sample`.
    normalised : bool, default True
        False skips the checks of total mass and of draws, for a likelihood that is not a density over y
        alone, such as that of a censored row. A vector y skips them too.
    **columns : number or array
        The kernel's own columns, each one number or one for each true value.

    Examples
    --------
    >>> import empbayes as eb
    >>> eb.testing.check_kernel("poisson", theta=[0.2, 40], exposure=3)
    """
    with blamed("Building the kernel"):
        kernel = as_kernel(kernel)
    thetas = np.atleast_1d(as_floats("theta", theta))
    given = {name: as_floats(name, values) for name, values in columns.items()}
    for name, values in given.items():
        if values.shape not in ((), thetas.shape[:1]):
            raise InputError(f"{name} has shape {values.shape}. Give one number, or one for each theta.")
    y = None if y is None else np.atleast_1d(as_floats("y", y))
    cases = [
        _Case(kernel, value, {name: float(v[index] if v.ndim else v) for name, v in given.items()})
        for index, value in enumerate(thetas)
    ]
    rows = [case.check(y, normalised) for case in cases]
    pooled: dict[str, Any] = {
        name: np.concatenate(
            [np.full(len(own), case.columns[name]) for case, own in zip(cases, rows, strict=True)]
        )
        for name in given
    }
    with blamed("A fit to rows from the kernel"):
        fit = MixingModel.from_config({"kernel": kernel}).fit(np.concatenate(rows), **pooled)
    for case, own in zip(cases, rows, strict=True):
        case.check_density(fit, own)


class _Case:
    """One true value, with its columns."""

    def __init__(self, kernel: Kernel, theta: Array, columns: Mapping[str, float]) -> None:
        self.kernel, self.theta, self.columns = kernel, np.asarray(theta), columns
        self.place = ", ".join(f"{k}={v}" for k, v in {"theta": self.theta.tolist(), **columns}.items())

    def check(self, y: Array | None, normalised: bool) -> Array:
        """Run the checks, and return the rows used."""
        if self.theta.ndim and self.kernel.shape is None:  # y has theta's shape
            self.kernel = self.kernel.for_data(self.theta[None])
        draws = self._draws()
        known = y if y is not None else draws
        some = self._some_y() if known is None else known[: len(LEVELS) if y is None else None]
        with blamed(f"Checking rows y={some.tolist()} with {self.place}"):
            self.kernel = Dataset.check(self.kernel, some, None, self.columns).kernel
        self._check_shape(some[[0, 0, -1]])
        if normalised and some.ndim == 1:
            masses = self._check_mass(float(some[0]))
            distance = 0 if draws is None else masses.distance(draws)
            require(
                distance < MAX_DISTANCE,
                f"sample disagrees with log_prob at {self.place}: their distribution functions differ by "
                f"up to {distance:.2g}.",
            )
            some = masses.quantiles(LEVELS) if y is None else y
        elif known is None:
            raise InputError("Give y: the kernel has no sample method, and no density to take rows from.")
        self._check_slopes(some)
        return some

    def check_density(self, fit: Fit, y: Array) -> None:
        """The passes may take a faster way than log_prob."""
        with blamed(f"The density of rows at {self.place}"):
            found = replace(fit, prior=DiscretePrior(self.theta[None], [1], fit.prior.kernel)).log_density(
                y, **self.columns
            )
        expected = self._log_prob(y, self._at(1))[:, 0]
        self._compare(
            "The fit's log-density (log_constant plus log_varying)", y, torch.tensor(found), expected
        )

    def _log_prob(self, y: Array, theta: Tensor) -> Tensor:
        rows = torch.tensor(y)[:, None]
        columns = {name: rows.new_full((len(y), 1), value) for name, value in self.columns.items()}
        if rows.ndim > 2:
            columns = {name: values[0, 0] for name, values in columns.items()}
        with blamed(f"log_prob at {self.place}", BROADCAST):
            values = self.kernel.log_prob(rows, theta, **columns)
        require(isinstance(values, Tensor), f"log_prob returned {type(values).__name__}. {BROADCAST}")
        return values.flatten(2).sum(dim=2) if values.ndim > 2 else values

    def _at(self, rows: int, atoms: int = 1) -> Tensor:
        return torch.tensor(self.theta).expand(rows, atoms, *self.theta.shape).clone()

    def _accepts(self, y: float) -> bool:
        try:
            Dataset.check(self.kernel, [y], None, self.columns)
        except InputError:
            return False
        return True

    def _some_y(self) -> Array:
        """One that is possible, if a few guesses can find it."""
        guesses = np.array([[y] for y in (self.theta.flat[0], 1, 0.5, 0, -1) if self._accepts(y)] or [[1.0]])
        return np.asarray(
            next((y for y in guesses if self._log_prob(y, self._at(1)).isfinite().all()), guesses[0])
        )

    def _draws(self) -> Array | None:
        if type(self.kernel).sample is Kernel.sample:
            return None
        theta = np.repeat(self.theta[None], DRAWS, axis=0)
        columns = {name: np.full(DRAWS, value) for name, value in self.columns.items()}
        draws = None
        with blamed(f"sample at {self.place}"), suppress(NotImplementedError):
            draws = np.asarray(self.kernel.sample(theta, np.random.default_rng(0), **columns), np.float64)
        if draws is None:
            return None
        require(draws.shape[:1] == (DRAWS,), f"sample gave shape {draws.shape} for {DRAWS} true values.")
        require(np.isfinite(draws).all(), f"sample gave a value that is not finite at {self.place}.")
        return draws

    def _check_shape(self, y: Array) -> None:
        values = self._log_prob(y, self._at(1, 4))
        require(
            values.shape == (3, 4),
            f"log_prob has the wrong shape: {tuple(values.shape)} for 3 rows and 4 atoms. {BROADCAST}",
        )
        require(values.dtype == torch.float64, f"log_prob returned {values.dtype}. Keep to float64.")
        self._check_finite("log_prob", y, values[:, 0])

    def _check_finite(self, what: str, y: Array, values: Tensor, advice: str = "") -> None:
        for row in np.argwhere(~values.isfinite().numpy())[:1]:
            value = "NaN" if values[tuple(row)].isnan() else "infinite"
            raise AssertionError(
                f"{what} is {value} at y={y[row[0]].tolist()}, {self.place}. {advice}".strip()
            )

    def _check_mass(self, inside: float) -> Masses:
        def log_density(y: Array) -> Array:
            values = self._log_prob(y, self._at(1))[:, 0].detach()
            return np.asarray(values.nan_to_num(-np.inf).numpy())

        discrete, found = self.kernel.discrete, []
        if not discrete:
            masses = integrated(log_density, self._accepts, np.array([inside, 0, 1, *self.theta.flat]))
            if abs(masses.total - 1) < MASS_ERROR:
                return masses
            found.append(f"integrates to {masses.total:.6g} over y")
        if discrete is not False:
            masses = summed(log_density, self._accepts, inside)
            if abs(masses.total - 1) < MASS_ERROR:
                return masses
            found.append(f"sums to {masses.total:.6g} over the counts")
        raise AssertionError(
            f"The kernel does not normalise: at {self.place}, exp(log_prob) {' and '.join(found)}. Keep "
            "every constant, and refuse an impossible y in `check` or give it -inf."
        )

    def _check_slopes(self, y: Array) -> None:
        theta = self._at(len(y)).requires_grad_()
        values = self._log_prob(y, theta)
        self._check_finite("log_prob", y, values)
        with blamed(f"Differentiating log_prob at {self.place}"):
            gradient = _gradient(values, theta)
            automatic = gradient, torch.stack([_gradient(part, theta) for part in gradient.T], dim=1)
        with blamed(f"derivatives at {self.place}"):
            own = self._own_slopes(y)
        require(
            own or values.requires_grad, "log_prob has no gradient in theta. Keep it in torch throughout."
        )
        for index, order in enumerate(["first", "second"]):
            if own is None:
                advice = "Under torch.where, the branch not taken needs a finite gradient too."
                self._check_finite(f"The gradient of log_prob ({order} order)", y, automatic[index], advice)
                continue
            self._check_finite(f"The {order} of derivatives", y, own[index])
            if values.requires_grad:
                self._compare(f"The {order} of derivatives", y, own[index], automatic[index].detach())

    def _own_slopes(self, y: Array) -> tuple[Tensor, Tensor] | None:
        """As the passes get them, in shapes (rows, d) and (rows, d, d)."""
        if type(self.kernel).derivatives is Kernel.derivatives:
            return None
        rows = Dataset.check(self.kernel, y, None, self.columns).rows
        evaluator = Evaluator(self.kernel, rows, torch.device("cpu"))
        values, gradient, hessian = evaluator.derivatives(self.theta.reshape(1, 1, -1), True)

        def joined(parts: list[Any]) -> Tensor:
            return torch.cat([torch.zeros_like(values) + (0 if part is None else part) for part in parts]).T

        return joined(gradient), torch.stack([joined(parts) for parts in hessian], dim=1)

    def _compare(self, what: str, y: Array, found: Tensor, expected: Tensor) -> None:
        slack = 1e-6 * (expected.abs() + expected.abs().nanmean(dim=0)) + 1e-9
        for index in map(tuple, torch.nonzero((found - expected).abs() > slack)[:1].tolist()):
            raise AssertionError(
                f"{what} disagrees with log_prob at y={y[index[0]].tolist()}, {self.place}: it is "
                f"{found[index]:.6g}, and log_prob gives {expected[index]:.6g}."
            )


def _gradient(values: Tensor, theta: Tensor) -> Tensor:
    """(rows, d), in one pass, since each row has its own copy of theta."""
    if not values.requires_grad:
        return torch.zeros_like(theta).flatten(1)
    return torch.autograd.grad(values.sum(), theta, create_graph=True, materialize_grads=True)[0].flatten(1)
