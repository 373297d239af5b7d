"""`eb.denoise`: one call from rows to their posteriors."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import torch

from empbayes import registry
from empbayes._base.errors import InputError
from empbayes._base.progress import Bar
from empbayes._base.threads import single_threaded_libraries
from empbayes.data.frames import asks_for_corr, from_frame
from empbayes.denoising.config import configurable
from empbayes.denoising.corrections.reading import Reader
from empbayes.denoising.corrections.selecting import with_selection
from empbayes.denoising.family import PriorFamily
from empbayes.denoising.groups import by_groups
from empbayes.denoising.learned import given
from empbayes.denoising.learning import Request, learn, learn_units
from empbayes.denoising.long_tables import with_shared
from empbayes.denoising.posterior import Posterior
from empbayes.denoising.work import Work
from empbayes.fitting import Fit
from empbayes.fitting.selecting import NOT_FOR_UNITS, is_auto
from empbayes.kernels.building import as_kernel
from empbayes.kernels.dataset import Dataset
from empbayes.kernels.selection.base import Selected
from empbayes.priors import Prior
from empbayes.solver.settings import Settings
from empbayes.units.model import UnitModel, is_long

KEYWORDS = (
    "kernel",
    "prior",
    "null",
    "df",
    "weights",
    "bounds",
    "seed",
    "device",
    "threads",
    "progress",
    "covariates",
    "use_noise",
    "data",
)


@configurable
@by_groups
def denoise(
    y: Any,
    *,
    kernel: Any = "normal",
    prior: Any = "auto",
    null: Any = "auto",
    covariates: Any = None,
    use_noise: bool | None = None,
    selection: Any = "auto",
    weights: Any = None,
    bounds: Any = None,
    seed: int = 0,
    device: Any = "cpu",
    threads: int | None = None,
    progress: bool = False,
    **columns: Any,
) -> Posterior:
    """Estimate each row's true value and its uncertainty, under a prior learned from all the rows.

    Parameters
    ----------
    y, data, kernel, weights, bounds, seed, progress
        As for `eb.fit`. So are a formula in the place of y, `unit` and `shared`, for a long table.
    prior : name, dict or Prior, default "auto"
        A family, such as "auto", "smooth", "normal" or "clusters", or a prior to use as it is.
    null : number, None, "auto" or "empirical", default "auto"
        The value that theta may equal exactly: by default 0 for a location kernel, and none otherwise.
        None says that no value is exactly null; "empirical" learns the null z-scores' centre and spread.
    covariates : array or table, optional
        Numbers or group labels for each row, on which the prior's location, scale and null share may depend.
    use_noise : bool, optional
        Whether they depend on the error, exposure or trials too. By default they do under prior="auto", if
        that raises the held-out likelihood and the errors are not computed from y.
    selection : `eb.Significance`, function, "auto" or None, default "auto"
        How the rows came to be in the table. A function gives a row's chance of that, from y and its columns.
        By default a significance rule is adopted if the z-scores decisively show its cliff.
    device, threads : optional
        As for `eb.fit`. They also hold for the figures that the result computes later.
    by : array, or names of columns of data, optional
        Learn a model for each group of rows. The result is a `GroupedPosterior`.
    config : dict or path of a TOML file, optional
        The options, apart from the rows' own. Keywords override its keys.
    backend : name or dict, optional
        The solver of prior="discrete". Other families refuse one.
    **columns : array
        The noise, as for `eb.fit`. With `se`, `df` says that the errors are themselves estimates on that
        many degrees of freedom, and `corr="estimate"` learns one correlation of the noise for all rows.

    Returns
    -------
    Posterior
        Each row's mean, interval, sign and null figures, ranks and draws.

    Examples
    --------
    >>> import empbayes as eb
    >>> post = eb.denoise(eb.simulate("sparse", 200).y, se=1)
    >>> low, high = post.interval(0.9)
    >>> post.mean.shape, bool((low <= high).all())
    ((200,), True)
    """
    settings = Settings(seed=seed, device=device, threads=threads)
    kernel = as_kernel(kernel)
    for name in {*kernel.column_names()} & {*KEYWORDS} - {"df"}:
        raise InputError(f'The kernel has a column named "{name}", which is a keyword of denoise. Rename it.')
    prior = prior.prior if isinstance(prior, Fit) else prior
    family = prior if isinstance(prior, Prior | PriorFamily) else registry.build("prior", prior)
    empirical = isinstance(null, str) and null == "empirical"
    if not isinstance(use_noise, bool | np.bool_ | None):
        raise InputError(f"use_noise must be True, False or None; got {use_noise!r}.")
    forced = None if use_noise is None else bool(use_noise)
    if isinstance(family, Prior) and (bounds is not None or use_noise is not None):
        name = "use_noise shapes" if bounds is None else "bounds shape"
        raise InputError(f"{name} a prior as it is learned. A given prior has its own.")
    if "selection" in kernel.column_names():
        columns["selection"], selection = (
            None if isinstance(selection, str) and selection == "auto" else selection,
            None,
        )
    looks = is_auto(selection)
    if is_long(kernel, y, columns):
        if not looks and selection is not None:
            raise InputError(NOT_FOR_UNITS)
        if empirical:
            raise InputError('null="empirical" needs one z-score for each row, which units do not have.')
        with single_threaded_libraries(threads, device), _working(settings, progress) as work:
            arguments = {**columns, "weights": weights, "covariates": covariates}
            units, data = UnitModel.learn(kernel, y, arguments, KEYWORDS)
            box = data.box(bounds)
            units, data = with_shared(units, data, box, family, work)
            additive = (
                units.observation.is_location and not data.theta_shape and box.holds(np.zeros((1, 1)))[0]
            )
            null = 0.0 if isinstance(null, str) and null == "auto" and additive else null
            if isinstance(family, Prior):
                return given(family, Reader(kernel), data, box, null, settings, units)
            return learn_units(Request(family, box, null, forced, settings), units, data, work)
    if estimates_corr := asks_for_corr(columns):
        del columns["corr"]
    y, columns = from_frame(y, {**columns, "weights": weights, "covariates": covariates})
    weights, covariates = columns.pop("weights"), columns.pop("covariates")
    if isinstance(covariates, str):
        raise InputError(f'covariates is the text "{covariates}". Give data= too, or a value for each row.')
    columns["covariates"] = covariates

    def read(reader: Reader) -> Dataset:
        return reader.read(y, weights, columns, KEYWORDS)

    with single_threaded_libraries(threads, device):
        reader = Reader.learn(kernel, y, weights, columns, empirical, KEYWORDS)
        if isinstance(family, Prior) and (kept := family.reader) and "se" in columns:
            is_correlated = kept.corr is not None and columns.get("corr") is None
            reader = kept if kept.counts or kept.slope or is_correlated else reader
        data = read(reader)
        own = family.kernel if isinstance(family, Prior) else None
        if isinstance(own, Selected) and (looks or selection == own.rule):  # its prior is for such rows alone
            chosen = Reader(Selected(own.kernel, own.rule, own.effects, own.pool))
        elif isinstance(family, Prior) and looks:
            chosen = reader
        else:
            chosen = with_selection(reader, selection, data, read)
        if chosen is not reader:
            data = read(reader := chosen)
        box = data.box(bounds)
        if isinstance(family, Prior):
            if estimates_corr and reader.corr is None:
                raise InputError('corr="estimate" is learned with the prior, so that cannot be given.')
            return given(family, reader, data, box, null, settings)
        with _working(settings, progress) as work:
            return learn(
                Request(family, box, null, forced, settings, estimates_corr), reader, data, read, work
            )


@contextmanager
def _working(settings: Settings, progress: bool) -> Iterator[Work]:
    with closing(Bar(progress, "Learning the prior: step {n}, {elapsed}")) as bar:
        yield Work(torch.device(settings.device), np.random.default_rng(settings.seed), bar)
