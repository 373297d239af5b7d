"""Check a kernel against itself: its mass, shapes, derivatives and draws, and then a fit."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask, as_floats
from empbayes._base.errors import InputError
from empbayes.fitting import Fit, MixingModel
from empbayes.kernels import Evaluator, Kernel
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.evaluator import TINY
from empbayes.kernels.linear_predictor import LinearPredictor, OnLine
from empbayes.numerics import Link
from empbayes.numerics.box import inset
from empbayes.priors import DiscretePrior
from empbayes.testing.faults import blamed, require
from empbayes.testing.masses import OFFSETS, Masses, integrated, summed

LEVELS = np.array([0.02, 0.15, 0.3, 0.45, 0.6, 0.8, 0.97])  # not the median, where a kink may be
MASS_ERROR = 1e-3
DRAWS = 10_000
MAX_DISTANCE = 2.5 / DRAWS**0.5  # a right sampler exceeds this less than once in 100,000 times
MOST_IMPOSSIBLE = 0.01  # of the draws, since some may round on to an end of the support
MOST_ROWS, MOST_WEIGHED = 20, 2  # of rows with columns of their own: those checked, and those integrated
BLOCK = 1 << 20  # values of y in one call
BROADCAST = "It gets tensors that broadcast to (rows, atoms): use elementwise torch functions."


def check_kernel(kernel: Any, theta: Any, *, y: Any = None, normalised: bool = True, **columns: Any) -> None:
    """Raise `AssertionError`, saying what is wrong, unless the kernel is sound at these true values.

    The total mass is summed or integrated over the y that the kernel's `check` accepts. For a vector y,
    the mass and draws are checked if its coordinates are independent given theta.

    Parameters
    ----------
    kernel
        Anything that `eb.fit` takes as a kernel.
    theta : number or array
        True values inside the support, of shape (values, coordinates) for a vector.
    y : array, optional
        The rows at which to check. By default they are quantiles of the density, or draws from `sample`.
        A row is passed over at a theta where its density is zero.
    normalised : bool, default True
        False skips the checks of total mass and of draws, for a likelihood that is not a density over y
        alone, such as that of a censored row.
    **columns : number or array
        The kernel's own columns, each one number or an array such as a design matrix. An array's first
        axis has one entry, one for each true value, or one for each row of `y`.

    Examples
    --------
    >>> import empbayes as eb
    >>> eb.testing.check_kernel("poisson", theta=[0.2, 40], exposure=3)
    """
    with blamed("Building the kernel"):
        kernel = as_kernel(kernel)
    thetas = np.atleast_1d(as_floats("theta", theta))
    if kernel.shape and thetas.shape == kernel.shape:
        thetas = thetas[None]
    given = {name: as_floats(name, values) for name, values in columns.items()}
    y = None if y is None else np.atleast_1d(as_floats("y", y))
    by_row = {name for name, values in given.items() if _follows_y(name, values, len(thetas), y)}
    checked: list[tuple[_Case, Array]] = []
    for index, value in enumerate(thetas):
        own = {name: v[index % len(v)] if v.ndim else v for name, v in given.items()}
        if y is None or not by_row:
            case = _Case(kernel, value, own)
            checked.append((case, case.check(y, normalised)))
            continue
        before = len(checked)
        for row in range(0, len(y), -(-len(y) // MOST_ROWS)):
            case = _Case(kernel, value, own | {name: given[name][row] for name in by_row})
            if len(case.possible(y[[row]])):
                weighed = normalised and len(checked) - before < MOST_WEIGHED
                checked.append((case, case.check(y[[row]], weighed, y)))
        require(len(checked) > before, f"The density is zero at every y tried, at theta={value.tolist()}.")
    fit = _fit(kernel, thetas, checked)
    for case, rows in checked:
        case.check_density(fit, rows)


def _follows_y(name: str, values: Array, thetas: int, y: Array | None) -> bool:
    """Whether a column goes with the rows of y. If it could go with theta too, only a matrix does."""
    if values.ndim == 0 or len(values) == 1:
        return False
    if y is not None and len(values) == len(y) and (values.ndim > 1 or len(values) != thetas):
        return True
    if len(values) != thetas:
        raise InputError(
            f"{name} has shape {values.shape}. Give one number, or a first axis with one entry, "
            "one for each theta, or one for each row of y."
        )
    return False


def _fit(kernel: Kernel, thetas: Array, checked: list[tuple[_Case, Array]]) -> Fit:
    def fitted(cases: list[tuple[_Case, Array]], atoms: Any = None, bounds: Any = None) -> Fit:
        columns: dict[str, Any] = {
            name: np.array([case.columns[name] for case, rows in cases for _ in rows])
            for name in cases[0][0].columns
        }
        model = MixingModel.from_config({"kernel": kernel} | ({} if atoms is None else {"atoms": atoms}))
        return model.fit(np.concatenate([rows for _, rows in cases]), bounds=bounds, **columns)

    with blamed("A fit to rows from the kernel"):
        try:
            return fitted(checked)
        except InputError:
            if thetas[0].size == 1:
                raise
        # In several dimensions, a likelihood with a kink or a jump can have only fixed atoms. If it is zero
        # outside a small region, the search also needs bounds to find that region.
        case, rows = checked[0]
        if not case.vanishes(rows):
            return fitted(checked, thetas)
        reach = 1e-3 * (np.abs(case.theta) + 1e-3)
        return fitted(checked[:1], case.theta[None], (case.theta - reach, case.theta + reach))


class _Case:
    """One true value, with one row's columns."""

    def __init__(self, kernel: Kernel, theta: Array, columns: Mapping[str, Array]) -> None:
        self.kernel, self.theta = kernel, np.asarray(theta)
        self.columns = {name: np.asarray(value) for name, value in columns.items()}
        if self.theta.ndim and kernel.shape is None:  # y has theta's shape
            self.kernel = kernel.for_data(self.theta[None])
        numbers = [f"{name}={value}" for name, value in self.columns.items() if not value.ndim]
        self.place = ", ".join([f"theta={self.theta.tolist()}", *numbers])

    def columns_for(self, rows: int) -> dict[str, Any]:
        """As a user would give them with this many rows."""
        return {k: np.repeat(v[None], rows, axis=0) if v.ndim else float(v) for k, v in self.columns.items()}

    def possible(self, y: Array) -> Array:
        """The rows whose density is not zero."""
        with blamed(f"Checking rows y={y[: len(LEVELS)].tolist()} with {self.place}"):
            self.kernel = self._checked(y).kernel
        self._check_shape(y[[0, 0, -1]])
        return np.asarray(y[self._log_density(y) != -np.inf])

    def vanishes(self, y: Array) -> bool:
        """Whether some of these rows are impossible at another theta."""
        steps = np.outer([-100, -3, -0.5, 0.5, 3, 100], np.abs(self.theta) + 1e-3)
        thetas = inset(self.kernel.theta_box(self.theta.size), TINY).clip(self.theta + steps)
        return bool(self._log_prob(y, torch.tensor(thetas)[None]).isneginf().any())

    def check(self, y: Array | None, normalised: bool, others: Array | None = None) -> Array:
        """Run the checks, and return the rows used. `others` are more values that y might take."""
        given = None if y is None else self.possible(y)
        if given is not None and not len(given):
            given = None
        draws = self._draws() if normalised or given is None else None
        known = given if draws is None else self.possible(draws)
        if draws is not None and known is not None:
            lost = 1 - len(known) / DRAWS
            require(
                lost < MOST_IMPOSSIBLE,
                f"sample disagrees with log_prob at {self.place}: {lost:.0%} of its draws have zero density.",
            )
        if known is None:
            vector = y is not None and y.ndim > 1
            require(not vector, f"The density is zero at every y tried, at {self.place}.")
            if y is None and (not normalised or self.theta.ndim or self._has_matrix):
                raise InputError("Give y: the kernel has no sample method, and no density to take rows from.")
            known = self.possible(self._some_y())
            require(len(known), f"The density is zero at every y tried, at {self.place}. Give a possible y.")
        some = known[: len(LEVELS)] if given is None else given
        self._check_finite("log_prob", some, torch.tensor(self._log_density(some)))
        if normalised and (some.ndim == 1 or self._factorises(some[0], known, others)):
            masses = self._check_mass(some[0], known)
            for mass, drawn in zip(masses, () if draws is None else draws.reshape(DRAWS, -1).T, strict=False):
                require(
                    (distance := mass.distance(drawn)) < MAX_DISTANCE,
                    f"sample disagrees with log_prob at {self.place}: their distribution functions differ "
                    f"by up to {distance:.2g}.",
                )
            if given is None and some.ndim == 1:
                some = masses[0].quantiles(LEVELS)
        self._check_slopes(some)
        self._check_line(some)
        return some

    def check_density(self, fit: Fit, y: Array) -> None:
        """The passes may take a faster way than log_prob."""
        with blamed(f"The density of rows at {self.place}"):
            found = replace(fit, prior=DiscretePrior(self.theta[None], [1], fit.prior.kernel)).log_density(
                y, **self.columns_for(len(y))
            )
        expected = self._log_prob(y, self._at(1))[:, 0]
        self._compare(
            "The fit's log-density (log_constant plus log_varying)", y, torch.tensor(found), expected
        )

    @property
    def _has_matrix(self) -> bool:
        return any(value.ndim for value in self.columns.values())

    def _checked(self, y: Array) -> Dataset:
        return Dataset.check(self.kernel, y, None, self.columns_for(len(y)))

    def _tensors(self, y: Array) -> tuple[Tensor, dict[str, Tensor]]:
        """The rows and their columns, as `log_prob` takes them."""
        columns = {}
        for name, value in self.columns.items():
            column = torch.tensor(value)
            columns[name] = (
                column if y.ndim > 1 and not value.ndim else column.expand(len(y), 1, *value.shape)
            )
        return torch.tensor(y)[:, None], columns

    def _log_density(self, y: Array) -> Array:
        blocks = np.array_split(y, 1 + y.size // BLOCK)
        return np.concatenate([self._log_prob(part, self._at(1))[:, 0].detach().numpy() for part in blocks])

    def _log_prob(self, y: Array, theta: Tensor) -> Tensor:
        rows, columns = self._tensors(y)
        with blamed(f"log_prob at {self.place}", BROADCAST):
            values = self.kernel.log_prob(rows, theta, **columns)
        require(isinstance(values, Tensor), f"log_prob returned {type(values).__name__}. {BROADCAST}")
        return values.flatten(2).sum(dim=2) if values.ndim > 2 else values

    def _at(self, rows: int, atoms: int = 1) -> Tensor:
        return torch.tensor(self.theta).expand(rows, atoms, *self.theta.shape).clone()

    def _accepts(self, y: Any) -> bool:
        try:
            self._checked(np.asarray(y, np.float64))
        except InputError:
            return False
        return True

    def _some_y(self) -> Array:
        """One that is possible, if guesses at every distance from theta and from zero can find it."""
        centre = self.theta.flat[0]
        guesses = np.array([y for y in (centre, 1, 0.5, 0, -1) if self._accepts([y])] or [1.0], np.float64)
        self.possible(guesses[:1])
        if (finite := np.isfinite(self._log_density(guesses))).any():
            return np.asarray(guesses[finite][:1])
        far = np.concatenate([centre + OFFSETS, OFFSETS, np.arange(1000)])
        values = self._log_density(far)
        likeliest = [i for i in np.argsort(-values)[:100] if np.isfinite(values[i])]
        return next((far[[i]] for i in likeliest if self._accepts(far[[i]])), guesses[:1])

    def _factorises(self, base: Array, known: Array, others: Array | None) -> bool:
        """Whether the change in log_prob from one row to another is a sum over the coordinates."""
        rows = np.concatenate(
            [known[:50], base + np.array([[1], [0.37], [-0.37]]), *([] if others is None else [others[:50]])]
        )
        rows = rows[[self._accepts(row[None]) for row in rows]]
        at_base, at_rows = self._log_density(base[None])[0], self._log_density(rows)
        usable = np.isfinite(at_rows) & ((rows != base).sum(axis=1) >= min(2, len(base)))
        if not usable.any():
            return False
        mixed = np.where(np.eye(len(base), dtype=bool), rows[usable, None], base).reshape(-1, len(base))
        if not self._accepts(mixed):
            return False
        changes = (self._log_density(mixed) - at_base).reshape(-1, len(base)).sum(axis=1)
        return np.allclose(changes, at_rows[usable] - at_base, 1e-8, 1e-8)

    def _draws(self) -> Array | None:
        if type(self.kernel).sample is Kernel.sample:
            return None
        theta = np.repeat(self.theta[None], DRAWS, axis=0)
        columns = {name: np.repeat(value[None], DRAWS, axis=0) for name, value in self.columns.items()}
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

    def _check_finite(self, what: str, y: Array, values: Tensor, advice: str = "") -> None:
        for row in np.argwhere(~values.isfinite().numpy())[:1]:
            value = "NaN" if values[tuple(row)].isnan() else "infinite"
            raise AssertionError(
                f"{what} is {value} at y={y[row[0]].tolist()}, {self.place}. {advice}".strip()
            )

    def _masses(self, base: Array, axis: int, counts: bool) -> Masses:
        """Along one coordinate of y, with the others as in the row `base`."""

        def rows(values: Any) -> Array:
            return np.where(np.arange(base.size) == axis, np.reshape(values, (-1, 1)), base).reshape(
                -1, *base.shape
            )

        # The other coordinates' share of a long row's density could underflow.
        level = self._log_density(base[None])[0] if base.ndim else 0

        def log_density(values: Array) -> Array:
            found = self._log_density(rows(values)) - level
            return np.where(np.isnan(found), -np.inf, found)

        def accepts(value: float) -> bool:
            return self._accepts(rows(value))

        inside = float(base.flat[axis])
        if counts:
            return summed(log_density, accepts, inside)
        return integrated(
            log_density, accepts, np.array([inside, 0] if base.ndim else [inside, 0, 1, *self.theta.flat])
        )

    def _check_mass(self, row: Any, known: Array) -> list[Masses]:
        """The distribution of each coordinate of y. They must be independent, so their totals multiply."""
        base, discrete, found = np.asarray(row), self.kernel.discrete, []
        whole: Mask = ((known == np.rint(known)) & (known >= 0)).all(axis=0).reshape(-1)
        readings = [] if discrete else [np.zeros(base.size, bool)]  # which coordinates are counts
        if not base.ndim and discrete is not False:
            readings.append(np.ones(1, bool))
        elif base.ndim and (discrete or whole.any()):
            readings.insert(0, whole | bool(discrete))
        level = self._log_density(base[None])[0] if base.ndim else 0
        for counts in readings:
            masses = [self._masses(base, axis, bool(count)) for axis, count in enumerate(counts)]
            with np.errstate(divide="ignore", over="ignore"):
                total = np.exp(level + np.log([mass.total for mass in masses]).sum())
            if abs(total - 1) < MASS_ERROR:
                return masses
            found.append(
                f"sums to {total:.6g} over the counts"
                if counts.all()
                else f"integrates to {total:.6g} over y"
            )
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
            own or values.requires_grad or self._is_flat(y),
            "log_prob has no gradient in theta. Keep it in torch throughout.",
        )
        for index, order in enumerate(["first", "second"]):
            if own is None:
                advice = "Under torch.where, the branch not taken needs a finite gradient too."
                self._check_finite(f"The gradient of log_prob ({order} order)", y, automatic[index], advice)
                continue
            self._check_finite(f"The {order} of derivatives", y, own[index])
            if values.requires_grad:
                self._compare(f"The {order} of derivatives", y, own[index], automatic[index].detach())

    def _is_flat(self, y: Array) -> bool:
        """Whether theta only moves the ends of the support, as for a uniform, so that no gradient is due."""
        theta, step = self._at(1), 1e-6 * (self._at(1).abs() + 1e-3)
        here, near = (
            self._log_prob(y, theta),
            self._log_prob(y, torch.cat([theta - step, theta + step], dim=1)),
        )
        return bool((near == here).any(dim=1).all())

    def _check_line(self, y: Array) -> None:
        kernel = self.kernel
        if self.theta.ndim or y.ndim > 1 or not isinstance(kernel, OnLine):
            return
        link, (rows, columns) = Link(self.kernel.theta_box(1)), self._tensors(y)
        u = link.line(self._at(len(y))[None])[0][0].requires_grad_()
        with blamed(f"on_line or line_derivatives at {self.place}"):
            if (values := kernel.on_line(rows, u, **columns)) is None:
                return
            constant = LinearPredictor(self.kernel).line_constant(rows, columns)
            first, second = kernel.line_derivatives(rows, u, **columns)
        expected = self._log_prob(y, link.along(0, u))
        slope = _gradient(expected, u)
        for what, found, right in [
            ("on_line, with a constant added,", values + constant, expected),
            ("The first of line_derivatives", first, slope),
            ("The second of line_derivatives", second, _gradient(slope, u)),
        ]:
            spread = (torch.zeros_like(u) + found).detach()
            self._check_finite(what, y, spread)
            self._compare(what, y, spread, right.detach())

    def _own_slopes(self, y: Array) -> tuple[Tensor, Tensor] | None:
        """As the passes get them, in shapes (rows, d) and (rows, d, d)."""
        if type(self.kernel).derivatives is Kernel.derivatives:
            return None
        rows = self._checked(y).rows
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
