"""What a study is told: how large to be, its seed and data, and whether to show progress."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tqdm.auto import tqdm

from empbayes._base.arrays import check_count


@dataclass(frozen=True)
class Run:
    quick: bool = False
    seed: int = 0
    data: Path | None = None
    progress: bool = False

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)

    def size[Item](self, full: Item, quick: Item) -> Item:
        return quick if self.quick else full

    def seeds(self, count: int) -> list[int]:
        """Seeds for repeated runs, unrelated to those of any other `seed`."""
        return [int(seed) for seed in np.random.SeedSequence(self.seed).generate_state(count)]

    def track[Item](self, items: Iterable[Item]) -> Iterable[Item]:
        """The items, behind a progress bar."""
        bar: Iterable[Item] = tqdm(list(items), "Running", leave=False, disable=not self.progress, unit="run")
        return bar
