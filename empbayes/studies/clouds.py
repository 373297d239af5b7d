"""Show and score estimates of points in the plane."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

import empbayes as eb
from empbayes._base.arrays import Array


def scatter(panel: Axes, title: str, points: Array) -> None:
    """More points are drawn smaller and fainter, so that dense regions keep their detail."""
    alpha = float(np.clip(25 / np.sqrt(len(points)), 0.05, 0.7))
    panel.scatter(points[:, 0], points[:, 1], s=1 + 6 * alpha, color="C0", alpha=alpha, linewidths=0)
    panel.set_title(title)


def estimates(truth: eb.Simulation, fit: eb.Fit) -> dict[str, Array]:
    return {"raw": truth.y, "oracle Bayes": truth.posterior_mean(), "empirical Bayes": fit.posterior_mean()}


def scores(truth: eb.Simulation, fit: eb.Fit, clouds: Mapping[str, Array]) -> list[dict[str, Any]]:
    """A row for each of `estimates`. The fit's own figures go with the last."""
    of_fit = {
        "squared_hellinger": eb.metrics.squared_hellinger(fit, truth, draws=max(len(truth.y), 10_000)),
        "wasserstein": eb.metrics.wasserstein(fit, truth),
        "atoms": len(fit.prior),
        "gap": fit.gap,
        "seconds": fit.history[-1].seconds,
    }
    return [
        {
            "estimate": name,
            "squared_error": _mean_square(points - truth.theta),
            "regret": _mean_square(points - clouds["oracle Bayes"]),
            **(of_fit if name == "empirical Bayes" else dict.fromkeys(of_fit)),
        }
        for name, points in clouds.items()
    ]


def _mean_square(differences: Array) -> float:
    return float((differences**2).sum(axis=1).mean())
