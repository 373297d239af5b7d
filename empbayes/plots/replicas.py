"""What was observed in some rows, and what else their noise could have given."""

from collections.abc import Mapping

import numpy as np
import torch

from empbayes._base.arrays import Array
from empbayes._base.errors import InputError
from empbayes._base.threads import single_threaded_libraries
from empbayes.kernels import Kernel, NormalNoise
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.independent import Independent
from empbayes.kernels.projected import Projected

CELLS = 200

type Columns = Mapping[str, Array]


def observed(data: Dataset) -> Array:
    """y as (rows, its coordinates), with NaN where it has no likelihood."""
    if isinstance(data.kernel, Independent) and len(parts := data.coordinates()) > 1:
        return np.hstack([observed(part) for part in parts])
    kernel = data.kernel.kernel if isinstance(data.kernel, Projected) else data.kernel
    seen = (
        np.isfinite(kernel.normal_noise(data.rows)[0])
        if isinstance(kernel, NormalNoise)
        else data.noisy[:, None]
    )
    return np.where(seen, data.rows.y.reshape(len(data.rows), -1), np.nan)


def replicas(data: Dataset, theta: Array, rng: np.random.Generator) -> Array:
    """New values of y, (rows, copies, its coordinates), from true values of shape (rows, copies, d)."""
    kernel, (count, copies, _) = data.kernel, theta.shape
    if isinstance(kernel, Independent) and len(parts := data.coordinates()) > 1:
        return np.dstack([replicas(part, theta[..., [axis]], rng) for axis, part in enumerate(parts)])
    if isinstance(kernel, Independent):
        kernel, rows, _ = kernel.coordinate(data.rows, 0)
        return replicas(Dataset(kernel, rows, (), data.noisy, data.labels), theta, rng)
    y = observed(data)
    found = np.full((count, copies, y.shape[1]), np.nan)
    if not data.noisy.any():
        return found
    rows = data.select(data.noisy)
    shape = y.shape[1:] if isinstance(kernel, NormalNoise) else data.theta_shape
    values = theta[data.noisy].reshape(len(rows), copies, *shape)
    found[data.noisy] = simulated(kernel, rows.y, values, rows.columns, {}, rng)
    return np.where(np.isnan(y[:, None]), np.nan, found)


def simulated(
    kernel: Kernel, y: Array, theta: Array, columns: Columns, shared: Columns, rng: np.random.Generator
) -> Array:
    """As `replicas`, for rows that all have a likelihood. `shared` holds keywords that are not by row."""
    count, copies, *shape = theta.shape
    columns = {
        name: np.broadcast_to(values, (count, *values.shape[1:])).repeat(copies, axis=0)
        for name, values in columns.items()
    }
    theta = theta.reshape(-1, *shape)
    if type(kernel).sample is not Kernel.sample:
        drawn = kernel.sample(theta, rng, **columns, **shared)
    elif y.ndim == 1:
        with single_threaded_libraries():
            drawn = _from_density(kernel, y, theta, columns, shared, rng)
    else:
        raise InputError("This plot simulates new rows, so a kernel of several values needs a sample method.")
    return drawn.reshape(count, copies, -1)


def _from_density(
    kernel: Kernel, y: Array, theta: Array, columns: Columns, shared: Columns, rng: np.random.Generator
) -> Array:
    """Draws from `log_prob` alone, on cells that are finest where the rows are."""
    reach = np.ptp(y) / 2 + y.std() or 1.0
    evenly = np.linspace(y.min() - reach, y.max() + reach, CELLS // 2)
    edges = np.unique(np.append(evenly, np.quantile(y, np.linspace(0, 1, CELLS // 2))))
    whole = kernel.discrete or (kernel.discrete is None and (y == y.round()).all())
    if whole:
        edges = np.unique(np.append(edges.round().clip(min(y.min(), 0)), edges[-1].round() + 1))
    widths, cells = np.diff(edges), []
    places = edges[:-1] + (widths // 2 if whole else widths / 2)
    for some in np.array_split(np.arange(len(theta)), 1 + len(theta) // 400):
        own = {name: torch.tensor(values[some, None]) for name, values in columns.items()}
        own |= {name: torch.tensor(values) for name, values in shared.items()}
        logs = kernel.log_prob(torch.tensor(places[None]), torch.tensor(theta[some, None]), **own)
        chances = (logs.nan_to_num(-np.inf) + torch.tensor(np.log(widths))).softmax(dim=1).cumsum(dim=1)
        cells.append((chances.numpy()[:, :-1] < rng.random((len(some), 1))).sum(axis=1))
    cell = np.concatenate(cells)
    drawn = edges[cell] + widths[cell] * rng.random(len(cell))
    return np.asarray(np.floor(drawn) if whole else drawn)
