"""Progress bars that appear only on long work."""

import math
from typing import Any

QUIET_SECONDS = 0.5


class Bar:
    """Counts steps whose number is not known in advance."""

    def __init__(self, shown: bool, layout: str, total: float | None = None) -> None:
        self._bar: Any = None
        if shown:
            from tqdm.auto import tqdm

            self._bar = tqdm(total=total, delay=QUIET_SECONDS, leave=False, miniters=0, bar_format=layout)

    def tick(self) -> None:
        if self._bar is not None:
            self._bar.update()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


class GapBar(Bar):
    """Fills as the gap falls."""

    def __init__(self, tol: float, shown: bool) -> None:
        super().__init__(shown, "Fitting {percentage:3.0f}%|{bar}| {elapsed}{postfix}", 1)
        self._decades = max(-math.log10(tol), 1)

    def show(self, gap: float, atoms: int) -> None:
        if self._bar is not None:
            done = min(-math.log10(max(gap, 1e-300)) / self._decades, 1)
            self._bar.set_postfix_str(f"gap {gap:.1e}, {atoms} atoms", refresh=False)
            self._bar.update(max(done - self._bar.n, 0))
