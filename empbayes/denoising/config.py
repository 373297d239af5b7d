"""`config=` and `backend=`: the options of `denoise` as a dict or a TOML file."""

import os
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

from empbayes import registry
from empbayes._base.errors import InputError, unknown
from empbayes.fitting import Fit, config
from empbayes.kernels.building import as_kernel
from empbayes.kernels.selection.significance import Significance
from empbayes.priors import Prior

KEYS = ("kernel", "prior", "backend", "null", "use_noise", "selection", "bounds", "seed", "device", "threads")
RULE_KEYS = ("p", "sides", "others")


def read(source: Mapping[str, Any] | str | os.PathLike[str]) -> dict[str, Any]:
    """The keywords that a configuration stands for. TOML has no None, so words take its place."""
    keys = dict(config.load(source, KEYS))
    for name in ("null", "selection"):
        if isinstance(keys.get(name), str) and keys[name] == "none":
            keys[name] = None
    if isinstance(rule := keys.get("selection"), Mapping):
        for key in rule.keys() - {*RULE_KEYS}:
            raise unknown("key of selection", key, RULE_KEYS, "Keys")
        learned: dict[str, Any] = {"others": None} if rule.get("others") == "estimate" else {}
        keys["selection"] = Significance(**{**rule, **learned})
    return keys


def taken(keywords: dict[str, Any], name: str) -> Any:
    """Remove a keyword and return it, unless it is a column of the kernel's own."""
    if name not in keywords or name in as_kernel(keywords.get("kernel", "normal")).column_names():
        return None
    return keywords.pop(name)


def configurable[Verb: Callable[..., Any]](verb: Verb) -> Verb:
    """Only a wrapper can tell a keyword that was given, which overrides the file, from a default."""

    @wraps(verb)
    def configured(y: Any, **keywords: Any) -> Any:
        if (source := taken(keywords, "config")) is not None:
            keywords = read(source) | keywords
        if (backend := taken(keywords, "backend")) is not None:
            if isinstance(prior := keywords.get("prior", "auto"), Prior | Fit):
                raise InputError("A given prior is not learned, so a backend would do nothing. Leave it out.")
            keywords["prior"] = registry.build("prior", prior).with_backend(backend)
        return verb(y, **keywords)

    return cast("Verb", configured)
