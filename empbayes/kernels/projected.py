"""Noise that sees only some directions of theta: y = A theta + normal noise (Bovy, Hogg and Roweis 2011)."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from empbayes._base.arrays import Array, Mask, as_floats, refuse, shared
from empbayes._base.errors import InputError
from empbayes.data import Rows
from empbayes.kernels.base import Kernel
from empbayes.kernels.capabilities import NormalNoise
from empbayes.kernels.gaussian import LOG_2_PI

PROJECTION = "projection"
UNSEEN = 1e-12  # a direction has no information if it has less than this share of the most


def with_projection(kernel: Kernel, columns: Mapping[str, Any]) -> Kernel:
    """The kernel that these columns call for: normal noise with or without a projection."""
    noise = kernel.kernel if isinstance(kernel, Projected) else kernel
    if (matrices := columns.get(PROJECTION)) is None or not isinstance(noise, NormalNoise):
        return noise
    shape = matrices.shape if isinstance(matrices, Tensor) else as_floats(PROJECTION, matrices).shape
    if len(shape) not in (2, 3) or not shape[-1]:
        raise InputError(
            f"projection has shape {tuple(shape)}. It must be one matrix, with a row for each of y's "
            "coordinates and a column for each of theta's, or one such matrix for each row of y."
        )
    return Projected(noise, shape[-1])


class Projected(Kernel):
    """`kernel` is the normal noise on y. Theta has `dimension` coordinates, however many y has."""

    discrete = is_location = False
    smooth = log_concave = True

    def __init__(self, kernel: Kernel, dimension: int) -> None:
        self.kernel, self.dimension, self.shape = kernel, dimension, (dimension,)

    def column_names(self) -> Collection[str]:
        return (*self.kernel.column_names(), PROJECTION)

    def check(self, y: Array, columns: Mapping[str, Array]) -> Rows:
        rows = self.kernel.check(y, {name: v for name, v in columns.items() if name != PROJECTION})
        if rows.known is not None:
            advice = "With a projection, give every value some error."
            refuse(~np.isnan(rows.known).reshape(y.shape), "y", "has no error", advice, y)
        matrices, one = columns[PROJECTION], (rows.y.shape[1], self.dimension)
        if matrices.shape not in (one, (len(y), *one)):
            raise InputError(
                f"projection has shape {matrices.shape}. For these rows it must have shape {one} or "
                f"{(len(y), *one)}: a row for each of y's coordinates, and a column for each of theta's."
            )
        matrices = np.where(np.isinf(rows.columns["se"])[:, :, None], 0, matrices)
        bad = ~np.isfinite(matrices).all(axis=(1, 2) if columns[PROJECTION].ndim == 3 else None)
        refuse(np.asarray(bad), PROJECTION, "has an entry that is missing or infinite", "Give numbers.")
        return replace(rows, columns={**rows.columns, PROJECTION: shared(matrices)})

    def noisy(self, rows: Rows) -> Mask:
        return self.kernel.noisy(rows)

    def projected_noise(self, rows: Rows) -> tuple[Array, Array | None, Array]:
        assert isinstance(self.kernel, NormalNoise)
        return *self.kernel.normal_noise(rows), rows.columns[PROJECTION]

    def _design(self, rows: Rows) -> Array:
        se, _, matrices = self.projected_noise(rows)
        return matrices / se[:, :, None]

    def unseen(self, rows: Rows) -> Array:
        """(d, k): the directions of theta that no row sees, each about as long as a row's error is."""
        design = self._design(rows)
        information = np.einsum("nma,nmb->ab", design, design) / len(design)
        sizes = np.sqrt(information.diagonal())
        sizes = np.where(sizes > 0, sizes, sizes.max() or 1)
        values, vectors = np.linalg.eigh(information / sizes / sizes[:, None])
        return np.asarray(vectors[:, values <= UNSEEN * values[-1]] / sizes[:, None])

    def pinned(self, rows: Rows) -> Rows:
        """For learning a prior, which would drift along any direction that no row sees.

        Each row gets a value of zero along it, whose density there is one, so that the likelihood stays.
        """
        if not (count := (directions := self.unseen(rows)).shape[1]):
            return rows
        (se, corr, matrices), ends = self.projected_noise(rows), ((0, 0), (0, count))
        more = np.tile(np.linalg.pinv(directions), (len(matrices), 1, 1))
        columns = {"se": np.pad(se, ends, constant_values=np.exp(-LOG_2_PI / 2))}
        columns[PROJECTION] = np.concatenate([matrices, more], axis=1)
        if corr is not None:
            columns["corr"] = np.pad(corr, (*ends, ends[1]))
            columns["corr"][:, -count:, -count:] = np.eye(count)
        return Rows(np.pad(rows.y, ends), columns, rows.weights)

    def start(self, rows: Rows) -> Array:
        """The one theta that suits all the rows best. Each moves from there only along what it sees."""
        design = np.broadcast_to(self._design(rows), (*rows.y.shape, self.dimension))
        z = rows.y / self.projected_noise(rows)[0]
        common = np.linalg.lstsq(design.reshape(-1, self.dimension), z.ravel())[0]
        return np.tile(common, (len(rows), 1))

    def log_prob(self, y: Tensor, theta: Tensor, projection: Tensor, **noise: Tensor) -> Tensor:
        y = y if y.ndim == 3 else y[..., None]
        lags = y - torch.einsum("...ab,...b->...a", projection, theta)
        cov, corr = noise.get("cov"), noise.get("corr")
        se = noise["se"] if cov is None else cov.diagonal(dim1=-2, dim2=-1).sqrt()
        se = (se[..., None] if se.ndim == 2 else se).expand_as(y)
        z, terms = lags / se, (se.log() + LOG_2_PI / 2).where(se.isfinite(), 0)
        if (corr := corr if cov is None else cov / se[..., None] / se[..., None, :]) is not None:
            lower = torch.linalg.cholesky(corr)
            z = torch.einsum("...ab,...b->...a", torch.linalg.inv(lower), z)
            terms = terms + lower.diagonal(dim1=-2, dim2=-1).log()
        return -z.square().sum(dim=-1) / 2 - terms.sum(dim=-1)

    def sample(self, theta: Array, rng: np.random.Generator, projection: Array, **noise: Array) -> Array:
        means = np.matvec(projection, theta)
        is_flat = "se" in noise and noise["se"].shape == (len(means),) and means.shape[1] == 1
        return self.kernel.sample(means[:, 0] if is_flat else means, rng, **noise)
