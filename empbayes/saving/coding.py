"""Turn objects into JSON and arrays, and back, by the kinds that the table of records gives their fields."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from empbayes._base.arrays import Array, frozen
from empbayes._base.errors import InputError
from empbayes.kernels.building import as_kernel
from empbayes.saving.checks import need
from empbayes.saving.container import NUMBER
from empbayes.saving.kernels import Kernels, NamedKernel, OwnKernel
from empbayes.saving.migrations import migrated
from empbayes.saving.records import RECORDS, UNIONS

MAX_DEPTH = 40  # of records within records
PLAIN: dict[str, Callable[[Any], Any]] = {"count": int, "flag": bool, "text": str}
NOT_FINITE = ("inf", "-inf", "nan")  # JSON has no such numbers
AXES = {"vector": (1,), "matrix": (2,), "array": (1, 2, 3)}


def _types(kind: str) -> tuple[str, ...]:
    return UNIONS.get(kind, (kind,))


class Encoder:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self.arrays: list[Array] = []

    def encode(self, kind: str, value: Any) -> Any:
        if kind.endswith("?"):
            return None if value is None else self.encode(kind[:-1], value)
        if kind.startswith("["):
            return [self.encode(kind[1:-1], each) for each in value]
        if kind in PLAIN:
            return PLAIN[kind](value)
        if kind == "number":
            return float(value) if math.isfinite(value) else str(float(value))
        if kind in AXES:
            self.arrays.append(np.asarray(value, np.float64))
            return list(self.arrays[-1].shape)
        if kind == "json":
            return _as_json(value)
        if kind == "kernel":
            value = self._kernels.described(as_kernel(value))
        return self._record(kind, value)

    def _record(self, kind: str, value: Any) -> dict[str, Any]:
        for name in _types(kind):
            record = RECORDS[name]
            if type(value) is record.cls:  # a subclass would come back without its own behaviour
                fields = {key: self.encode(own, record.get(value, key)) for key, own in record.fields.items()}
                return {"type": name, **fields}
        raise InputError(
            f"Cannot save a {type(value).__name__}. A file holds no code, so only fits, posteriors and "
            "empbayes's own classes of prior can be saved."
        )


def _as_json(value: Any) -> Any:
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=np.generic.item))
    except TypeError, ValueError, RecursionError:
        raise InputError(
            f"Cannot save {value!r:.80}. Notes and group labels must be JSON data: text, finite numbers, "
            "True, False, None, and lists or dicts of them."
        ) from None


class Decoder:
    """Each array takes the next numbers, so together they can take no more memory than the file has."""

    def __init__(self, version: int, kernels: Kernels, numbers: memoryview) -> None:
        self._version, self._kernels, self._left = version, kernels, np.frombuffer(numbers, NUMBER)

    def whole(self, kind: str, value: Any) -> Any:
        found = self._decode(kind, value, kind, 0)
        need(not len(self._left), "numbers are left over")
        return found

    def _decode(self, kind: str, value: Any, place: str, depth: int) -> Any:
        if kind.endswith("?"):
            return None if value is None else self._decode(kind[:-1], value, place, depth)
        if kind.startswith("["):
            need(isinstance(value, list), f"{place} must be a list")
            return tuple(self._decode(kind[1:-1], each, place, depth) for each in value)
        if kind in PLAIN:
            valid = type(value) is PLAIN[kind] and (kind != "count" or 0 <= value < 2**63)
            need(valid, f"{place} must be of the kind {kind}")
            return value
        if kind == "number":
            need(type(value) in (int, float) or value in NOT_FINITE, f"{place} must be a number")
            return float(value)
        if kind in AXES:
            shape = self._decode("[count]", value, place, depth)
            size = math.prod(shape) if len(shape) in AXES[kind] else -1
            need(0 <= size <= len(self._left), f"{place} has a wrong shape")
            values, self._left = self._left[:size], self._left[size:]
            need(not np.isnan(values).any(), f"{place} has a value that is not a number")
            return frozen(values.reshape(shape))
        return value if kind == "json" else self._record(kind, value, place, depth + 1)

    def _record(self, kind: str, value: Any, place: str, depth: int) -> Any:
        need(depth <= MAX_DEPTH, f"records are nested more than {MAX_DEPTH} deep")
        need(
            isinstance(value, dict) and value.get("type") in _types(kind), f"{place} must be a {kind} record"
        )
        name = value["type"]
        record, value = RECORDS[name], migrated(value, self._version)
        need(value.keys() == {"type", *record.fields}, f"{name} needs the fields {', '.join(record.fields)}")
        fields = {k: self._decode(own, value[k], f"{name}.{k}", depth) for k, own in record.fields.items()}
        found = record.build(**fields)
        need(record.holds(found), f"the fields of {name} are out of range or do not fit together")
        return self._kernels.resolved(found) if isinstance(found, NamedKernel | OwnKernel) else found
