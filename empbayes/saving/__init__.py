"""Save what was learned, without the rows, and load it without running any code."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from empbayes._base.errors import InputError
from empbayes._base.files import replacing
from empbayes.denoising import Posterior
from empbayes.fitting import Fit
from empbayes.saving import container
from empbayes.saving.coding import Decoder, Encoder
from empbayes.saving.kernels import KernelNeeded, Kernels
from empbayes.saving.records import File, Group


def save(thing: Any, path: str | os.PathLike[str], notes: Any = None) -> None:
    """Write what was learned to a file, without the rows.

    Parameters
    ----------
    thing : Fit, Posterior, PosteriorModel, Prior, or a dict of them by group
        Of a posterior, only its model is written.
    path : str or path
        The file, which is written whole or not at all.
    notes : JSON data, optional
        Kept with the model. `eb.saving.read` returns them.

    Examples
    --------
    >>> import empbayes as eb
    >>> eb.saving.save(eb.DiscretePrior([0, 3], [0.9, 0.1]), "prior.ebm", notes={"year": 2024})
    >>> eb.saving.read("prior.ebm")[1]
    {'year': 2024}
    """
    kernels = Kernels()
    with replacing(_path(path)) as draft:
        if isinstance(thing, Mapping):
            if not thing:
                raise InputError("Cannot save a dict with no groups. Give at least one.")
            file = File(None, tuple(Group(label, _rowless(each)) for label, each in thing.items()), notes)
        else:
            file = File(_rowless(thing), (), notes)
        encoder = Encoder(kernels)
        container.write(draft, encoder.encode("file", file), encoder.arrays)
        try:  # now, while the user still has the model
            _decoded(*container.read(draft), Kernels(kernels.own))
        except InputError as error:
            raise InputError(f"This model cannot be saved, since it would not load: {error}") from None


def read(path: str | os.PathLike[str], kernel: Any = None) -> tuple[Any, Any]:
    """What `save` wrote, and its notes."""
    path, kernels = _path(path), Kernels.given(kernel)
    try:
        file = _decoded(*container.read(path), kernels)
        kernels.check_wanted()
    except InputError as error:
        raise InputError(f"Cannot load {path}: {error}") from None
    return dict(file.groups) if file.content is None else file.content, file.notes


def load(path: str | os.PathLike[str], kernel: Any = None) -> Any:
    """Read a saved model, without running any code from the file.

    Parameters
    ----------
    path : str or path
        A file that `save` wrote.
    kernel : optional
        A kernel of your own, which must be passed again because a file holds no code.

    Returns
    -------
    Prior, Fit, PosteriorModel, or a dict of them by group
        What was saved. It holds no rows.

    Examples
    --------
    >>> import empbayes as eb
    >>> eb.fit([-0.3, 0.1, 0.2, 7.8, 8.2], se=1).save("fit.ebm")
    >>> eb.load("fit.ebm").posterior_mean([0.5, 7.0], se=1).shape
    (2,)
    """
    return read(path, kernel)[0]


def _decoded(version: int, document: Any, numbers: memoryview, kernels: Kernels) -> File:
    try:
        file: File = Decoder(version, kernels, numbers).whole("file", document)
    except KernelNeeded:
        raise
    except Exception as error:  # the content is anyone's, so a constructor may fail in any way
        raise InputError(f"its content is not a valid model ({str(error)[:300].rstrip('.')}).") from None
    return file


def _rowless(thing: Any) -> Any:
    if thing is None:
        raise InputError("Cannot save None. Give a fit, a posterior or a prior.")
    return thing.without_rows() if isinstance(thing, Posterior | Fit) else thing


def _path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise InputError(f"path must be the name of a file; got {path!r}.")
    return Path(path)
