"""The fields that each version of the format added to a record, and the values that earlier files mean."""

from typing import Any

_ON_THE_LINE = {"link": None, "anchor": None}

# The values are as a file holds them. An array is given by its shape, and so must be empty.
ADDED: dict[int, dict[str, dict[str, Any]]] = {
    2: {
        "model": {"effects": {"type": "effects", "names": [], "estimates": [0], "errors": [0]}},
        "shifted": _ON_THE_LINE,
        "conditional": _ON_THE_LINE,
        "trend": {"log_odds": None, "spread": 1},
        "curve": {"by_rank": 0.5},
        "regression": {"cuts": [0, 2]},
        "reader": {"variance_trends": None, "slope": 0},
    },
    3: {"model": {"unit_model": None}, "fit": {"unit_model": None}, "effects": {"ends": [0, 2]}},
    4: {"reader": {"corr": None}},
}


def migrated(record: dict[str, Any], version: int) -> dict[str, Any]:
    """A record of a file of that version, as the newest would have it."""
    for later, added in ADDED.items():
        if later > version:
            record = added.get(record["type"], {}) | record
    return record
