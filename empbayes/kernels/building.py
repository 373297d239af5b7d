"""From whatever a user gives as `kernel=` to a kernel."""

from typing import Any

from empbayes import registry
from empbayes.kernels.base import Kernel
from empbayes.kernels.independent import Independent


def as_kernel(spec: Any) -> Kernel:
    """Accept a name, table, class, instance, function that returns a distribution, or list of those."""
    if isinstance(spec, list | tuple):
        return Independent([as_kernel(each) for each in spec])
    found = spec if callable(spec) and not isinstance(spec, type) else registry.build("kernel", spec)
    return found if isinstance(found, Kernel) else Kernel.from_distribution(found)
