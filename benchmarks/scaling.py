"""The main pass beside the machine's bare rate; growth with the rows; and a fit beside a busy process."""

import subprocess
import sys
import time

import numpy as np
import torch

import empbayes as eb
from empbayes._base.threads import single_threaded_libraries
from empbayes.kernels.dataset import Dataset
from empbayes.solver.block_passes import BlockPasses


def seconds(work, calls=3):
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def rows_of(prior, count):
    truth = eb.simulate(prior, count, se=lambda rng, rows: rng.uniform(0.5, 2, rows))
    return {"y": truth.y, **truth.columns}


def pass_rates():
    """Pairs a second on one core, where no point is far enough to skip."""
    rng = np.random.default_rng(0)
    points, features = torch.randn(64, 4).double(), torch.randn(4, 4096).double()
    space = torch.empty(64, 4096).double()
    bare = (
        200
        * space.numel()
        / seconds(lambda: [torch.mm(points, features, out=space).exp2_() for _ in range(200)])
    )
    rows = {"se": rng.uniform(0.5, 2, 200_000)}
    data = Dataset.check(eb.MixingModel.from_config({}).kernel, rng.normal(size=200_000), None, rows)
    passes = BlockPasses(data.kernel, data.rows, torch.device("cpu"))
    prior = eb.DiscretePrior(np.linspace(-3, 3, 300), np.ones(300))
    marginal, pairs = passes.log_marginal(prior), 200_000 * 300
    print(f"bare product and exponential: {bare / 1e6:.0f} million pairs a second")
    for name, work in {
        "marginals": lambda: passes.log_marginal(prior),
        "direction function": lambda: passes.heights(prior.points, marginal),
        "with two derivatives": lambda: passes.slopes(prior.points, marginal),
    }.items():
        print(f"{name}: {pairs / seconds(work) / bare:.0%} of that")


def main():
    with single_threaded_libraries(1):
        pass_rates()
    small, large = rows_of("spike_uniform", 100_000), rows_of("spike_uniform", 1_000_000)
    times = seconds(lambda: eb.fit(**small)), seconds(lambda: eb.fit(**large), 2)
    print(f"1e5 to 1e6 rows: {times[0]:.2f} s to {times[1]:.2f} s, {times[1] / times[0]:.1f}x")
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            print(f"beside a busy process: {seconds(lambda: eb.fit(**large), 2) / times[1]:.1f}x")
        finally:
            busy.kill()


if __name__ == "__main__":
    main()
