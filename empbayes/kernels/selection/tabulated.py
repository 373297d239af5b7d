"""Rows kept by any function of their values, under any kernel that can be simulated.

P(kept | theta) has no closed form. So for each row it is found once, on a grid of theta around the row's own
best value, and interpolated. The integral over y is a sum over draws from the kernel at that grid.
"""

import inspect
import itertools
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask, per_row, refuse
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.capabilities import NormalNoise
from empbayes.kernels.locating import located
from empbayes.kernels.projected import Projected
from empbayes.kernels.selection.base import LOG_CHANCE, Selected, without
from empbayes.kernels.selection.significance import Significance, Tested
from empbayes.numerics import Link, distinct_labels, one_of_each

TABLE, FRAME = (
    "log kept",
    "kept frame",
)  # columns: (rows, nodes); and each grid's centre and unit, (rows, 2, d)
# By theta's dimension: the nodes along each axis, the widths that they reach, and the draws of y at each.
GRIDS = {1: (41, 12.0, 16), 2: (15, 6.0, 4), 3: (9, 5.0, 2)}
STRETCH = 2.0  # in widths; within it the nodes are about even
SUBDIVISIONS = 8  # of each gap between draws of a number, to place a step in the function
NUMBERS_AT_ONCE = 1 << 20
MOST_TRIES = 300


class Tabulated(Selected):
    def _dimension(self, y: Array) -> int:
        if (dimension := math.prod(self.theta_shape(y))) not in GRIDS:
            raise InputError(
                f"A selection takes a theta of at most {max(GRIDS)} coordinates; got {dimension}. Its "
                "chance is an integral on a grid, whose size grows as a power of their number."
            )
        return dimension

    def _chance(self, y: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        """Of each y, (rows, draws, ...), being kept."""
        if isinstance(self.rule, Significance):
            return self._significant(self.rule, y, columns)
        parameters = inspect.signature(self.rule).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for p in list(parameters.values())[1:]:
            if (
                p.name not in columns
                and p.default is p.empty
                and p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            ):
                raise InputError(
                    f'The selection\'s function takes "{p.name}", which is not one of the columns given: '
                    f"{', '.join(columns) or 'there are none'}."
                )
        try:
            found = self.rule(
                y, **{name: v for name, v in columns.items() if takes_all or name in parameters}
            )
        except (RuntimeError, TypeError) as error:
            raise InputError(f"The selection's function failed on tensors of many rows: {error}") from error
        chances = torch.as_tensor(found).to(y.dtype)
        if chances.shape != y.shape[:2] or not ((chances >= 0) & (chances <= 1)).all():
            raise InputError(
                "The selection's function must give each row a chance from 0 to 1. It gets tensors, and a y "
                "of several values has them on its last axis: `lambda y: torch.sigmoid(20 - y[..., 0])`."
            )
        return chances

    def _significant(self, rule: Significance, y: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        """A row of several values is kept if any of them is significant."""
        if isinstance(self.kernel, Tested):
            z, df = self.kernel.z_scores(y.numpy()), np.full((), np.inf)
        elif "se" in columns or "cov" in columns:
            se = columns["se"] if "se" in columns else columns["cov"].diagonal(dim1=-2, dim2=-1).sqrt()
            z, df = (y / se).numpy(), np.asarray(columns.get("df", np.inf))
        else:
            raise InputError("Significance needs a standard error. For this kernel give a function of y.")
        passes = (rule.oriented(z) >= rule.critical(df) - 1e-12).reshape(*y.shape[:2], -1).any(axis=2)
        return torch.from_numpy(np.where(passes, 1.0, rule.others or 0.0))

    def _log_density(self, y: Tensor, theta: Tensor, columns: Mapping[str, Tensor]) -> Tensor:
        """The plain kernel's, from a user's columns."""
        if isinstance(self.kernel, NormalNoise) and y.ndim > 2:
            whole = torch.eye(y.shape[2]).to(y)
            return Projected(self.kernel, len(whole)).log_prob(y, theta, whole, **columns)
        values = self.kernel.log_prob(y, theta, **columns)
        return values.flatten(2).sum(dim=2) if values.ndim > 2 else values

    def _by_row(self, y: Array, columns: Mapping[str, Array]) -> dict[str, Array]:
        found = {}
        for name, values in columns.items():
            is_one = values.ndim == 0 or (name in ("cov", "corr") and values.ndim == 2)
            shape = (len(y), *(values.shape if is_one else values.shape[1:]))
            found[name] = np.broadcast_to(values if is_one else per_row(name, values, shape), shape)
            if isinstance(self.kernel, NormalNoise) and name == "se" and found[name].ndim < y.ndim:
                found[name] = np.broadcast_to(found[name][:, None], y.shape)
        return found

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        rows, dimension = self.kernel.check(y, columns), self._dimension(y)
        noisy, given = np.broadcast_to(self.kernel.noisy(rows), len(y)), self._by_row(y, columns)
        gaps = noisy & np.isnan(y).reshape(len(y), -1).any(axis=1)
        refuse(gaps, "y", "lacks a value", "A selection needs the whole row, or none of it.")
        chances, tables = np.ones(len(y)), np.zeros((len(y), (GRIDS[dimension][0] + 2) ** dimension))
        frames, some = np.ones((len(y), 2, dimension)), np.flatnonzero(noisy)
        if len(some):
            own = {name: torch.tensor(values[some, None]) for name, values in given.items()}
            chances[some] = self._chance(torch.tensor(y[some, None]), own)[:, 0].numpy()
            refuse(
                chances == 0,
                "y",
                "could not have been kept",
                "Check the row, and the selection.",
                y if y.ndim == 1 else None,
            )
            parts = [part[some].reshape(len(some), -1) for part in (y, *given.values())]
            labels = distinct_labels(np.nan_to_num(np.hstack(parts)))
            first = some[one_of_each(labels)]
            found = self._tables(y[first], {name: v[first] for name, v in given.items()}, rows.take(first))
            tables[some], frames[some] = (part[labels] for part in found)
        checked = {
            name: v.reshape(-1) if v.shape[1:] == (1,) and y.ndim == 1 else v
            for name, v in rows.columns.items()
        }
        more = {LOG_CHANCE: np.log(chances), TABLE: tables, FRAME: frames}
        return replace(rows, y=rows.y.reshape(y.shape), columns=checked | more)

    def _tables(self, y: Array, columns: Mapping[str, Array], rows: Rows) -> tuple[Array, Array]:
        link = Link(self.theta_box(dimension := self._dimension(y)))
        rows, (nodes, reach, draws) = (
            located(self.kernel, rows, link.box, torch.device("cpu")),
            GRIDS[dimension],
        )
        centres, widths = link.bumps(link.box.clip(rows.centres), rows.widths)
        if "corr" in rows.columns:  # then each coordinate ranges further than its width with the others held
            widths = np.broadcast_to(rows.columns["se"], centres.shape)
        line = STRETCH * np.sinh(np.linspace(-1, 1, nodes) * np.arcsinh(reach / STRETCH))
        grid = np.array(list(itertools.product(line, repeat=dimension)))
        step, tables = max(1, NUMBERS_AT_ONCE // (len(grid) ** 2 * draws)), []
        for start in range(0, len(y), step):
            some = slice(start, start + step)
            places = (centres[some, None] + widths[some, None] * grid).reshape(-1, dimension)
            theta = link.values(places).reshape(-1, len(grid), *self.theta_shape(y))
            tables.append(
                self._log_kept(y[some], {name: v[some] for name, v in columns.items()}, theta, draws)
            )
        table = np.concatenate(tables).reshape(-1, *(nodes,) * dimension)
        for axis in range(
            1, dimension + 1
        ):  # one more node at each end, on the parabola through the last three
            ends = [
                3 * table.take([a], axis) - 3 * table.take([b], axis) + table.take([c], axis)
                for a, b, c in ((0, 1, 2), (-1, -2, -3))
            ]
            table = np.concatenate([ends[0], table, ends[1]], axis)
        return table.reshape(len(y), -1), np.stack([centres, widths], axis=1)

    def _log_kept(self, y: Array, columns: Mapping[str, Array], theta: Array, draws: int) -> Array:
        """(rows, nodes), at theta of shape (rows, nodes, ...)."""
        count, each = len(y), theta.shape[1] * draws
        repeated = {name: values.repeat(each, axis=0) for name, values in columns.items()}
        thetas = theta.repeat(draws, axis=1).reshape(-1, *theta.shape[2:])
        drawn = self.kernel.sample(thetas, np.random.default_rng(0), **repeated).reshape(
            count, each, *y.shape[1:]
        )
        # The row's own y is among the draws, so that some of them can be kept.
        ys = torch.tensor(np.concatenate([y[:, None], drawn], axis=1, dtype=np.float64))
        ys = ys.sort(dim=1).values if y.ndim == 1 else ys
        own = {name: torch.tensor(values[:, None]) for name, values in columns.items()}
        flat = {name: values.repeat_interleave(each + 1, dim=0) for name, values in own.items()}
        at = torch.tensor(theta).repeat_interleave(each + 1, dim=0)
        logs = (
            self._log_density(ys.flatten(0, 1)[:, None], at, flat)
            .view(count, each + 1, -1)
            .nan_to_num(-1e300)
        )
        if y.ndim > 1:  # importance weights, for draws from the mixture over the nodes
            logs, chances = logs - logs.logsumexp(dim=2, keepdim=True), self._chance(ys, own)
        else:
            volumes, chances = self._cells(ys, own)
            logs = logs + volumes.log()[:, :, None]
        kept = (logs + chances.log()[:, :, None]).logsumexp(dim=1) - logs.logsumexp(dim=1)
        return kept.nan_to_num(0.0, neginf=-700.0).clamp(min=-700).numpy()

    def _cells(self, ys: Tensor, columns: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """For ordered draws of a number: the length that each stands for, and the mean chance along that."""
        is_count = self.kernel.discrete or (self.kernel.discrete is None and bool((ys == ys.round()).all()))
        edges = torch.cat(
            [ys[:, :1] - is_count / 2, (ys[:, 1:] + ys[:, :-1]) / 2, ys[:, -1:] + is_count / 2], dim=1
        )
        lengths, steps = edges.diff(dim=1), (torch.arange(SUBDIVISIONS).to(ys) + 0.5) / SUBDIVISIONS
        within = (edges[:, :-1, None] + lengths[:, :, None] * steps).flatten(1)
        chances = self._chance(within.round() if is_count else within, columns)
        return lengths, chances.view(*ys.shape, -1).mean(dim=2)

    def unselected(self, rows: Rows) -> Rows:
        columns = without(rows.columns, LOG_CHANCE, TABLE, FRAME)
        if isinstance(self.kernel, NormalNoise) and rows.y.ndim == 1:
            return Rows(rows.y[:, None], {"se": columns["se"][:, None]}, rows.weights)
        return Rows(rows.y, columns, rows.weights)

    def noisy(self, rows: Rows) -> Mask:
        return self.kernel.noisy(self.unselected(rows))

    def locate(self, rows: Rows) -> tuple[Array, Array] | None:
        """For a vector, the plain kernel's serve. A number's mode can move far, so it is searched for."""
        if self._dimension(rows.y) == 1:
            return None
        found = located(
            self.kernel, self.unselected(rows), self.theta_box(self._dimension(rows.y)), torch.device("cpu")
        )
        return found.centres, found.widths

    def log_constant(self, y: Tensor, **columns: Tensor) -> Tensor:
        constant = self.kernel.log_constant(y, **without(columns, LOG_CHANCE, TABLE, FRAME))
        return columns[LOG_CHANCE].expand(y.shape[:2]) + (0 if constant is None else constant)

    def log_varying(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        own = without(columns, LOG_CHANCE, TABLE, FRAME)
        is_normal = isinstance(self.kernel, NormalNoise)
        plain = self._log_density(y, theta, own) if is_normal else self.kernel.log_varying(y, theta, **own)
        return plain - self._interpolated(columns[TABLE][0], columns[FRAME][0], theta)

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        """From a user's columns, whose gradients do not reach the chance of being kept."""
        arrays = {name: (v[:, 0] if v.ndim else v).detach().cpu().numpy() for name, v in columns.items()}
        checked = self.check(y[:, 0].detach().cpu().numpy(), arrays).columns
        table, frame, chances = (y.new_tensor(checked[name]) for name in (TABLE, FRAME, LOG_CHANCE))
        kept = self._interpolated(table, frame, theta.transpose(0, 1)).T
        return self._log_density(y, theta, columns) + chances[:, None] - kept

    def _interpolated(self, table: Tensor, frame: Tensor, theta: Tensor) -> Tensor:
        """Catmull–Rom along each axis, at theta of shape (atoms, rows or 1, ...). Further out it is level."""
        dimension = frame.shape[2]
        (nodes, reach, _), link = GRIDS[dimension], Link(self.theta_box(dimension))
        u = link.line(theta.reshape(*theta.shape[:2], dimension).movedim(2, 0))[0]
        lags = (u - frame[:, 0].T[:, None]) / frame[:, 1].T[:, None]
        inside = lags.clamp(-reach, reach)
        lags = inside + (lags - inside).tanh()  # it levels off without a kink, which would stall a search
        places = (torch.asinh(lags / STRETCH) / math.asinh(reach / STRETCH) + 1) * ((nodes - 1) / 2)
        first = places.detach().nan_to_num().floor().clamp(0, nodes - 2)
        t, first = places - first, first.long()
        shares = [((2 - t) * t - 1) * t, (3 * t - 5) * t * t + 2, ((4 - 3 * t) * t + 1) * t, (t - 1) * t * t]
        total, row = torch.zeros_like(t[0]), torch.arange(len(table), device=table.device)
        for offsets in itertools.product(range(4), repeat=dimension):
            index, share = torch.zeros_like(first[0]), torch.ones_like(t[0])
            for axis, offset in enumerate(offsets):
                index = index * (nodes + 2) + first[axis] + offset
                share = share * shares[offset][axis] / 2
            total = total + share * table[row, index]
        return total

    def sample(self, theta: Array, rng: np.random.Generator, **columns: Array) -> Array:
        """By rejection. A row that is all but never kept stays NaN."""
        given = without(columns, LOG_CHANCE, TABLE, FRAME)
        y = self.kernel.sample(theta, rng, **given).astype(np.float64)
        given, waiting = self._by_row(y, given), np.arange(len(y))
        for _ in range(MOST_TRIES):
            own = {name: values[waiting] for name, values in given.items()}
            y[waiting] = self.kernel.sample(theta[waiting], rng, **own)
            chances = self._chance(
                torch.tensor(y[waiting, None]), {n: torch.tensor(v[:, None]) for n, v in own.items()}
            )
            if not len(waiting := waiting[rng.random(len(waiting)) >= chances[:, 0].numpy()]):
                break
        y[waiting] = np.nan
        return y
