"""Find parts by name among the plugins, and build them from their options."""

from collections.abc import Mapping
from functools import cache
from types import MappingProxyType, ModuleType
from typing import Any, NamedTuple

from empbayes._base.arrays import check_count as check_count
from empbayes._base.arrays import check_flag as check_flag
from empbayes._base.arrays import check_number as check_number
from empbayes._base.errors import InputError, unknown
from empbayes._base.extras import optional as optional
from empbayes.registry.kinds import KINDS, Part, checked, kind_of
from empbayes.registry.loading import Plugin, installed
from empbayes.registry.options import check_options

HOOKS = {kind: row.hook for kind, row in KINDS.items()}

_registered: dict[tuple[str, str | None], Plugin] = {}  # by source, and name if it is a lone part


class Claim(NamedTuple):
    part: Any
    plugin: Plugin


def register(name_or_plugin: Any, part: Any = None, /) -> None:
    """Add parts for this process, with no package to install.

    Registering a new definition of the same class, function or plugin replaces the old one, so that a
    notebook's cell can be run again. Any other use of a name that is taken raises `InputError`.

    Parameters
    ----------
    name_or_plugin : str, module or object
        The name of one part, or a module or object with hooks, all of whose parts are added.
    part : class, optional
        The part to go by that name. Its base class tells its kind. A kernel may also be an instance, or a
        function that returns a distribution.

    Examples
    --------
    >>> import empbayes as eb
    >>> from torch.distributions import Gumbel
    >>> eb.register("gumbel", lambda theta, scale: Gumbel(theta, scale))
    >>> eb.fit([0.1, 0.4, 5.0], kernel="gumbel", scale=1).outline.kernel
    'gumbel'
    """
    name = None if part is None else name_or_plugin
    plugin = Plugin("eb.register", _source(name_or_plugin if part is None else part))
    if part is not None:
        kind = kind_of(part)
        plugin.parts[kind, name_or_plugin] = checked(kind, name, part)
    elif isinstance(name_or_plugin, str):
        raise InputError(f'"{name_or_plugin}" was given without a part. Call eb.register(name, part).')
    else:
        plugin.read(name_or_plugin)
        if plugin.faults:
            advice = "" if plugin.parts else " For one part, call eb.register(name, part)."
            raise InputError(f"Cannot register {plugin.source}. {' '.join(plugin.faults)}{advice}")
    for (kind, own), new in plugin.parts.items():
        for old in claims(kind).get(own, []):
            if old.part is not new and old.plugin is not _registered.get((plugin.source, name)):
                raise InputError(
                    f'The {KINDS[kind].noun} name "{own}" is taken by {old.plugin}, so {plugin.source} '
                    "cannot have it. Choose another."
                )
    _registered[plugin.source, name] = plugin
    claims.cache_clear()
    parts.cache_clear()


def _source(thing: Any) -> str:
    """What stays the same when a definition is run again."""
    if isinstance(thing, ModuleType):
        return thing.__name__
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    return f"{named.__module__}.{named.__qualname__}"


@cache
def claims(kind: str) -> Mapping[str, list[Claim]]:
    """For each name of one kind, the different parts that go by it. There should be one."""
    found: dict[str, list[Claim]] = {}
    for plugin in (*installed(), *_registered.values()):
        for (own, name), part in plugin.parts.items():
            if own == kind and not any(claim.part is part for claim in found.get(name, [])):
                found.setdefault(name, []).append(Claim(part, plugin))
    return found


@cache
def parts(kind: str) -> Mapping[str, Any]:
    """The usable parts of one kind, by name: classes, and for kernels also instances and functions."""
    return MappingProxyType({name: found[0].part for name, found in claims(kind).items() if len(found) == 1})


def broken() -> list[str]:
    """What is wrong with each installed plugin that has a fault."""
    return [f"Broken plugin {plugin}: {' '.join(plugin.faults)}" for plugin in installed() if plugin.faults]


def clash(kind: str, name: str) -> InputError:
    """The error for a name with more than one claim."""
    owners = " and by ".join(str(claim.plugin) for claim in claims(kind)[name])
    return InputError(
        f'The {KINDS[kind].noun} name "{name}" is claimed by {owners}. Uninstall or rename one.'
    )


def name_of(kind: str, part: object) -> str:
    """The name under which a part is registered, or else its class's name."""
    for wanted in (part, getattr(part, "function", part), type(part)):
        for name, found in claims(kind).items():
            if any(claim.part is wanted for claim in found):
                return name
    return type(part).__name__


def build(kind: str, spec: object) -> Any:
    """Make a part from its name, a table of `name` and options, or its class. An instance stays as it is."""
    if issubclass(spec if isinstance(spec, type) else type(spec), Part) and kind_of(spec) == kind:
        return spec() if isinstance(spec, type) else spec
    if isinstance(spec, str):
        spec = {"name": spec}
    if not isinstance(spec, Mapping) or not isinstance(spec.get("name"), str):
        raise InputError(f'{kind} must be a name, or a table with the key "name"; got {spec!r}.')
    options, noun = dict(spec), KINDS[kind].noun
    name = options.pop("name")
    if name not in claims(kind):
        raise InputError(" ".join([str(unknown(noun, name, claims(kind), "Installed")), *broken()]))
    if name not in parts(kind):
        raise clash(kind, name)
    part = parts(kind)[name]
    check_options(f'{noun} "{name}"', part, options)
    return part(**options) if isinstance(part, type) else part
