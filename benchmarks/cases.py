"""What is timed. A new case is one more line."""

from dataclasses import dataclass, field
from typing import Any

from benchmarks.kernels import WORKLOADS


@dataclass(frozen=True)
class Case:
    name: str
    workload: str
    rows: int | None  # None: the whole of a real data set
    grid: int | None  # mixsqp's points per axis; None: it is not run
    options: dict[str, Any] = field(default_factory=dict)  # for `eb.fit`


CASES = [
    Case("spike_2e3", "spike", 2_000, 300),
    Case("spike_2e3_nlp", "spike", 2_000, 300, {"objective": "l2"}),
    Case("spike_1e5", "spike", 100_000, 300),
    Case("spike_1e6", "spike", 1_000_000, None),
    Case("spike_varying_1e5", "spike_varying", 100_000, 300),
    Case("spike_varying_1e6", "spike_varying", 1_000_000, None),
    Case("circle_1e4", "circle", 10_000, 32),
    Case("circle_1e4_alm", "circle", 10_000, 32, {"backend": "alm", "atoms": {"name": "grid", "size": 32}}),
    Case("apogee", "apogee", None, 30),
    *(Case(f"{name}_1e5", name, 100_000, 300) for name in WORKLOADS if name != "plain_counts"),
    Case("plain_counts_2e3", "plain_counts", 2_000, None),
    Case("plain_counts_1e6", "plain_counts", 1_000_000, None),
]
# These take minutes, and run only by name.
SURVEYS = [
    Case("stars_1.4e6", "stars", 1_400_000, None),
    Case("clusters_5d_1e6_exemplars", "clusters_5d", 1_000_000, None, {"atoms": "exemplars"}),
    Case("clusters_5d_1e6", "clusters_5d", 1_000_000, None, {"tol": 1e-4}),
]
