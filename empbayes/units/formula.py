"""A formula as in lme4, with one grouping. formulae parses it, and the columns are built here."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from empbayes._base.arrays import Array, refuse
from empbayes._base.errors import InputError
from empbayes.data.covariates import matched
from empbayes.data.frames import columns_of
from empbayes.units.expressions import Evaluation, Factor, factor_of

INTERCEPT = "Intercept"
EXAMPLE = '"y ~ x + (1 | unit)"'

type Term = dict[str, Any]  # each variable or call by its name, with its expression; empty for the intercept


class Parsed(NamedTuple):
    response: Any
    fixed: list[Term]
    random: list[Term]
    offsets: list[Any]
    grouping: list[str]  # several columns, for `a:b`

    @property
    def nodes(self) -> list[Any]:
        """Every expression but the grouping."""
        terms = (*self.fixed, *self.random)
        return [self.response, *self.offsets, *(node for term in terms for node in term.values())]


class Designs(NamedTuple):
    """Columns by name. A row with a missing value has NaN."""

    fixed: dict[str, Array]
    random: dict[str, Array]
    offset: Array | None


def is_formula(y: Any, data: Any) -> bool:
    """A column of that exact name wins over a formula."""
    return isinstance(y, str) and "~" in y and y not in columns_of(data)


@dataclass(frozen=True)
class Formula:
    """The first table that it reads sets `levels` and `constants`, which later tables then share."""

    text: str
    levels: dict[str, list[str]] = field(default_factory=dict)
    constants: dict[str, list[float]] = field(default_factory=dict)

    @cached_property
    def parsed(self) -> Parsed:
        return _parsed(self.text)

    @property
    def factors(self) -> list[str]:
        return [name for name, levels in self.levels.items() if levels]

    @property
    def columns(self) -> list[str]:
        """The names of all the table's columns that it reads."""
        nodes, grouping = self.parsed.nodes, self.parsed.grouping
        return list(dict.fromkeys([*(name for node in nodes for name in _variables(node)), *grouping]))

    def response(self, data: Any) -> tuple[Array, Array | None]:
        """y and, from `cbind(successes, failures)`, the trials. Of two labels, the second counts as one."""
        node, table = self.parsed.response, Evaluation(data, self.constants)
        if getattr(node, "callee", None) == "cbind" and len(node.args) == 2:
            successes, failures = map(table.numbers, node.args)
            return successes, successes + failures
        if not isinstance(values := table.of(node), Factor):
            return values, None
        if len(self.levels.get(str(node), values.levels)) != 2:
            raise InputError(
                f"{node} holds text with {len(values.levels):,} values. It must be numbers, or two labels."
            )
        return self._coded(str(node), values, True).popitem()[1], None

    def designs(self, data: Any, rows: int) -> Designs:
        (_, fixed, random, offsets, _), table = self.parsed, Evaluation(data, self.constants)
        of_theta = self._columns(table, random, random, rows)
        shared = self._columns(table, fixed, fixed + random, rows)
        offset = sum(table.numbers(node) for node in offsets) * np.ones(rows) if offsets else None
        for name, values in (shared | of_theta | ({} if offset is None else {"The offset": offset})).items():
            refuse(np.isinf(values), name, "is infinite or undefined", "Check the formula, and that row.")
        return Designs({name: v for name, v in shared.items() if name not in of_theta}, of_theta, offset)

    def _columns(
        self, table: Evaluation, terms: list[Term], others: list[Term], rows: int
    ) -> dict[str, Array]:
        """A factor loses its first level if the term without it is in the model, as in R."""
        present, columns = {frozenset(term) for term in others}, {}
        for term in sorted(terms, key=len):
            parts = []
            for name, node in term.items():
                values = table.of(node)
                # A number is recorded as having no levels, so that it cannot later become a factor.
                if known := self.levels.setdefault(name, values.levels if isinstance(values, Factor) else []):
                    values = values if isinstance(values, Factor) else factor_of(values)
                if isinstance(values, Factor) and not known:
                    raise InputError(f"{name} holds text, where the fitted rows had numbers.")
                if isinstance(values, Factor):
                    rest = frozenset(term) - {name}
                    parts.append(self._coded(name, values, rest in present))
                    present |= {rest} if not rest else set()  # a whole factor stands for the intercept
                else:
                    parts.append({name: values})
            for chosen in product(*(part.items() for part in parts)):
                name = ":".join(name for name, _ in chosen) or INTERCEPT
                columns[name] = np.prod(
                    [np.ones(rows), *(np.broadcast_to(v, rows) for _, v in chosen)], axis=0
                )
        return columns

    def _coded(self, name: str, factor: Factor, contrasts: bool) -> dict[str, Array]:
        known = self.levels.setdefault(name, factor.levels)
        if contrasts and len(known) < 2:
            raise InputError(
                f"{name} has only one level, so the data cannot identify its effect. Leave it out."
            )
        labels = np.array([*(matched(level, known) for level in factor.levels), ""], object)
        new = np.append(~np.isin(labels[:-1], known), False)[factor.codes]
        refuse(
            new,
            name,
            "has a level that the fitted rows lacked",
            f"They had {known[:10]}.",
            labels[factor.codes],
        )
        return {
            f"{name}[{level}]": np.append(labels[:-1] == level, np.nan)[factor.codes]
            for level in known[contrasts:]
        }


def _parsed(text: str) -> Parsed:
    from formulae import model_description

    if "||" in text:
        raise InputError("The prior learns how the random terms go together, so write | in place of ||.")
    try:
        model = model_description(
            re.sub(r"`[^`]*`|\^", lambda found: "**" if found[0] == "^" else found[0], text)
        )
        (response,), groups = _term(model.response.term).values(), model.group_terms
        terms = [_term(term) for term in model.common_terms if type(term).__name__ != "NegatedIntercept"]
        groupings = list(dict.fromkeys(tuple(_term(each.factor)) for each in groups))
        random = [_term(each.expr) for each in groups]
    except Exception as error:  # the parser's errors have no common base
        raise InputError(f"Cannot read the formula {text!r}: {error}. An example is {EXAMPLE}.") from None
    if len(groupings) != 1:
        named = " and ".join(":".join(each) for each in groupings)
        cause = (
            f"groups by {named}. Crossed or nested groupings are not supported"
            if named
            else "has no grouping"
        )
        raise InputError(
            f"The formula {cause}. Give exactly one, as in {EXAMPLE}; others can be fixed terms."
        )
    offsets = [
        term for term in terms if [getattr(node, "callee", "") for node in term.values()] == ["offset"]
    ]
    fixed = [term for term in terms if not any(term is each for each in offsets)]
    grouping = [name for node in _term(groups[0].factor).values() for name in _variables(node)]
    return Parsed(response, fixed, random, [node for term in offsets for node in term.values()], grouping)


def _term(term: Any) -> Term:
    from formulae.terms.call_resolver import LazyVariable

    parts = getattr(term, "components", [])
    return {part.name: part.call if hasattr(part, "call") else LazyVariable(part.name) for part in parts}


def _variables(node: Any) -> list[str]:
    if hasattr(node, "name"):
        return [node.name]
    return [name for each in getattr(node, "args", ()) for name in _variables(each)]
