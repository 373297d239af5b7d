"""The plugin hooks. Each returns a dict from a part's name to its class."""

from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("empbayes")
hookimpl = pluggy.HookimplMarker("empbayes")


@hookspec
def empbayes_kernels() -> Any:
    """Kinds of noise: subclasses of `Kernel`, instances, or functions that return a distribution."""


@hookspec
def empbayes_atoms() -> Any:
    """Subclasses of `AtomStrategy`: where atoms may go."""


@hookspec
def empbayes_objectives() -> Any:
    """Subclasses of `Objective`: what is minimised."""


@hookspec
def empbayes_backends() -> Any:
    """Subclasses of `MixingModel`: solvers."""


@hookspec
def empbayes_priors() -> Any:
    """Subclasses of `PriorFamily`: how `denoise` learns its prior."""
