"""`empbayes demo`: denoise simulated data, whose true values and true prior are known."""

import argparse
import sys

import empbayes as eb

HELP = "Denoise simulated data, and check the answers against the truth."
ROWS = 5000
PRIOR = "90% at 0, the rest normal with sd 3"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The demo takes none."""


def run(arguments: argparse.Namespace) -> None:
    truth = eb.simulate("sparse", ROWS, se=lambda rng, rows: rng.uniform(0.5, 1.5, rows))
    print(f"Simulated {ROWS:,} true values ({PRIOR}), each seen once with noise.\n", flush=True)

    post = eb.denoise(truth.y, **truth.arguments, progress=sys.stderr.isatty())
    estimates = {
        "raw": (truth.y, "the noisy values as they are"),
        "denoised": (post.mean, "posterior means under the learned prior"),
        "oracle": (truth.posterior_mean(), "posterior means under the true prior"),
    }
    print(f"{post}\n\nMean squared error against the true values:")
    for name, (estimate, meaning) in estimates.items():
        print(f"  {name:<9} {((estimate - truth.theta) ** 2).mean():.3f}   {meaning}")

    low, high = post.interval(0.9)
    called = post.svalue <= 0.1
    wrong = (post.mean * truth.theta <= 0)[called]
    held = (low <= truth.theta) & (truth.theta <= high)
    print(f"\nThe 90% intervals hold {held.mean():.1%} of the true values.")
    print(f"Of {len(wrong):,} signs called at a nominal 10%, {wrong.mean():.1%} are wrong or null.")
