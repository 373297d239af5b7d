"""A second device for machines that have none: it computes on the CPU, and refuses what CUDA refuses."""

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

DEVICE = torch.device("ipu")  # a name that torch parses, and that no code treats specially
HOST = torch.device("cpu")
TO_NUMPY = {"numpy", "__array__", "__dlpack__"}
FROM_NUMPY = {"tensor", "as_tensor", "asarray", "new_tensor"}
# Only the first argument's device counts: the others give a shape, or values to copy across.
FIRST_DECIDES = {"copy_", "expand_as", "view_as", "reshape_as", "__getitem__"}
EXPONENTIALS = {"exp", "exp2", "logsumexp", "softmax", "log_softmax"}
NO_HOST_SCALARS = {"cat", "stack", "column_stack", "hstack", "vstack"}


class Stray(BaseException):
    """Not an `Exception`, so that code which tries a user's kernel and forgives it cannot hide one."""


def placed(tensor):
    return "on_pretend_device" in tensor.__dict__


def _leaves(values):
    for value in values:
        if isinstance(value, Tensor | np.ndarray):
            yield value
        elif isinstance(value, tuple | list):
            yield from _leaves(value)


def _mark(result):
    for value in _leaves([result]):
        value.on_pretend_device = True
    return result


def _moved(tensor, there):
    """A copy, as between real devices, so that code cannot count on sharing memory with an array."""
    return _mark(tensor.clone()) if there else tensor.clone()


def _is_there(place):
    return placed(place) if isinstance(place, Tensor) else torch.device(place).type == DEVICE.type


class PretendDevice(TorchFunctionMode):
    """It sees only the thread that entered it. `work` counts the exponentials taken on each side."""

    def __init__(self):
        super().__init__()
        self.work = {DEVICE: 0, HOST: 0}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__" and func.__self__.__name__ in ("device", "is_cpu") and placed(args[0]):
            return DEVICE if func.__self__.__name__ == "device" else False
        if name in ("to", "cpu", "type_as"):
            return self._to(name, *args, **kwargs)
        if kwargs.get("device") is not None:
            there = _is_there(kwargs["device"])
            result = func(*args, **kwargs | {"device": HOST})
            kept = args and result is args[0] and placed(result) == there
            return result if kept else _moved(result, there)
        given = list(_leaves([*args, *kwargs.values()]))
        tensors = [value for value in given if isinstance(value, Tensor)]
        if name == "broadcast_tensors":
            return tuple(_mark(b) if placed(a) else b for a, b in zip(tensors, func(*args), strict=True))
        there = any(map(placed, tensors))
        if there:
            self._check(name, args, given)
            there = placed(args[0]) if name in FIRST_DECIDES else True
        result = func(*args, **kwargs)
        if name.rstrip("_") in EXPONENTIALS:
            self.work[DEVICE if there else HOST] += args[0].numel()
        return _mark(result) if there else result

    @staticmethod
    def _to(name, tensor, *args, **kwargs):
        there, dtype = placed(tensor) and name != "cpu", tensor.dtype
        for value in (*args, *kwargs.values()):
            if isinstance(value, torch.dtype | Tensor):
                dtype = getattr(value, "dtype", value)
            if isinstance(value, str | torch.device | Tensor):
                there = _is_there(value)
        if there != placed(tensor) or kwargs.get("copy"):
            return _moved(tensor.to(dtype), there)
        return _mark(tensor.to(dtype)) if there else tensor.to(dtype)

    @staticmethod
    def _check(name, args, given):
        if name in TO_NUMPY:
            raise Stray("A tensor on the device went to NumPy without .cpu().")
        if name in ("__getitem__", "__setitem__"):  # the index may be on the host
            if not placed(args[0]):
                raise Stray("A tensor on the host was indexed or filled by one on the device.")
            given = _leaves(args[2:])
        elif name in FIRST_DECIDES or name in FROM_NUMPY:
            return
        for value in given:
            on_host = isinstance(value, np.ndarray) or not placed(value)
            if on_host and (value.ndim or name in NO_HOST_SCALARS):
                raise Stray(f"{name} met values of shape {tuple(value.shape)} on the host.")
