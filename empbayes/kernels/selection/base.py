"""A kernel together with the rule that chose its rows.

The prior is that of the rows that were seen. Its likelihood is then concave, as any other's, whereas the
population before selection is often barely identified.
"""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from torch import Tensor

from empbayes._base.arrays import Array
from empbayes.data import Rows
from empbayes.data.effects import Effects
from empbayes.kernels.base import Kernel
from empbayes.kernels.capabilities import NormalNoise, StudentNoise
from empbayes.kernels.selection.significance import Significance
from empbayes.numerics import Box

type Rule = Significance | Callable[..., Any]

LOG_CHANCE = "log chance"  # a column of the checked rows: of each being kept, given its y


class Selected(Kernel):
    """`effects` has what was learned of the rule. `for_data` gives the form that suits some rows.

    `pool` describes the errors before selection, if they said nothing of theta then: see `Significant`.
    """

    is_location = False

    def __init__(
        self, kernel: Kernel, rule: Rule, effects: Effects | None = None, pool: Array | None = None
    ) -> None:
        self.pool = pool
        self.kernel, self.rule, self.effects = kernel, rule, effects or Effects()
        self.shape, self.theta_names, self.precision = kernel.shape, kernel.theta_names, kernel.precision
        self.discrete, self.smooth, self.resolution = kernel.discrete, kernel.smooth, kernel.resolution

    def for_data(self, y: Array) -> Kernel:
        from empbayes.kernels.selection.significant import Significant
        from empbayes.kernels.selection.tabulated import Tabulated

        kernel = self.kernel.for_data(y)
        is_plain = y.ndim == 1 and isinstance(kernel, NormalNoise | StudentNoise)
        form = Significant if is_plain and isinstance(self.rule, Significance) else Tabulated
        found = form(kernel, self.rule, self.effects, self.pool)
        if y.ndim == 1:
            found.null = 0.0 if kernel.is_location else kernel.null
        return found

    def column_names(self) -> Collection[str]:
        return self.kernel.column_names()

    def takes_any_column(self) -> bool:
        return self.kernel.takes_any_column()

    def theta_box(self, dimension: int) -> Box:
        return self.kernel.theta_box(dimension)

    def log_prob(self, y: Tensor, theta: Tensor, **columns: Tensor) -> Tensor:
        return self.for_data(y[:, 0].detach().cpu().numpy()).log_prob(y, theta, **columns)

    def unselected(self, rows: Rows) -> Rows:
        """Checked rows as the plain kernel takes them."""
        raise NotImplementedError

    def __str__(self) -> str:
        return str(self.rule) if isinstance(self.rule, Significance) else "rows that your function kept"


def without[T](columns: Mapping[str, T], *names: str) -> dict[str, T]:
    return {name: values for name, values in columns.items() if name not in names}


def plain_kernel(kernel: Kernel) -> Kernel:
    return kernel.kernel if isinstance(kernel, Selected) else kernel


def effects_of(kernel: Kernel | None) -> Effects:
    return kernel.effects if isinstance(kernel, Selected) else Effects()
