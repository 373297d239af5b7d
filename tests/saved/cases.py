"""Simulated models of every family and kind. Run this file to save those that the newest folder lacks."""

import sys
from pathlib import Path

import numpy as np
import torch

import empbayes as eb
from empbayes.saving.container import VERSION

HERE = Path(__file__).parent
NEW_ROWS = 6


def gumbel(theta, se):
    return torch.distributions.Gumbel(theta, se)


def effects(rng, n, d=None):
    shape = (n,) if d is None else (n, d)
    se = rng.uniform(0.5, 1.5, shape)
    theta = rng.choice([0.0, 0.0, 3.0], n if d is None else (n, 1)) + np.zeros(shape)
    return {"y": rng.normal(theta, se), "se": se}


def vectors(rng, n):
    return effects(rng, n, 4)


def pairs(rng, n):
    return effects(rng, n, 2)


def estimated(rng, n):
    return effects(rng, n) | {"df": np.full(n, 5.0)}


def counts(rng, n):
    return {"y": 1.0 + rng.poisson(rng.choice([1, 6], n))}


def trials(rng, n):
    return counts(rng, n) | {"trials": np.full(n, 30.0)}


def dispersed(rng, n):
    return counts(rng, n) | {"dispersion": np.full(n, 0.2)}


def variances(rng, n):
    return {"y": rng.chisquare(5, n) / 5 * rng.choice([1, 4], n), "df": np.full(n, 5.0)}


def means(rng, n):
    return {"y": effects(rng, n)["y"], "variance": rng.chisquare(5, n) / 5, "count": np.full(n, 6.0)}


def count_pairs(rng, n):
    return {"y": rng.poisson(rng.choice([1, 6], (n, 1)), (n, 2)).astype(float)}


def mixed(rng, n):
    return {"y": np.column_stack([effects(rng, n)["y"], counts(rng, n)["y"]]), "se": np.ones(n)}


def rates(rng, n):
    exposure = rng.uniform(5, 40, n)
    seen = rng.poisson(exposure * rng.gamma(4, 0.04, n))
    return {"y": seen / exposure, "se": np.sqrt(seen) / exposure}


def linked(rng, n):
    se = rng.uniform(0.3, 2, n)
    return {"y": rng.normal(4 * np.log(se) + rng.normal(size=n), se), "se": se}


def described(rng, n):
    x, group = rng.normal(size=n), rng.integers(3, size=n)
    rows = effects(rng, n)
    return rows | {"y": rows["y"] + 2 * x + 3 * group, "covariates": {"x": x, "g": np.array([*"abc"])[group]}}


def stepped(rng, n):
    x = rng.lognormal(size=n)
    return {"y": rng.normal(5 * (x > 1) * rng.normal(size=n)), "se": np.ones(n), "covariates": {"x": x}}


def trending(rng, n):
    x = rng.normal(size=n)
    se = np.exp(x) * np.sqrt(rng.chisquare(5, n) / 5)
    return {
        "y": rng.normal(effects(rng, n)["y"], np.exp(x)),
        "se": se,
        "df": np.full(n, 5.0),
        "covariates": x,
    }


def exposed(rng, n):
    exposure = rng.lognormal(3, 1, n)
    return {"y": 1.0 * rng.poisson(exposure**1.5 * rng.gamma(9, 0.01, n)), "exposure": exposure}


def relative(rng, n):
    y = rng.normal(20, 1, n) * (1 + 0.1 * rng.normal(size=n))
    return {"y": y, "se": 0.1 * y}


def visits(rng, n):
    unit, x = rng.integers(1 + n // 5, size=n), rng.normal(size=n)
    y = rng.poisson(np.exp(rng.normal(size=1 + n // 5)[unit] + x / 2))
    return {"data": {"y": 1.0 * y, "x": x, "arm": np.array([*"ab"])[np.arange(n) % 2], "unit": unit}}


def repeated(rng, n):
    unit = rng.integers(1 + n // 5, size=n)
    return {"y": rng.normal(2 * rng.normal(size=1 + n // 5)[unit]), "unit": unit}


def conditions(rng, n):
    theta = 3 * rng.normal(size=(n, 1)) * (rng.random((n, 1)) < 0.3)
    return {"y": theta + 0.6 * rng.normal(size=(n, 1)) + 0.8 * rng.normal(size=(n, 3)), "se": np.ones((n, 3))}


def projected(rng, n):
    matrices = rng.normal(size=(n, 1, 2))
    y = np.matvec(matrices, rng.normal(3, 2, (n, 2))) + rng.normal(size=(n, 1))
    return {"y": y, "se": np.ones((n, 1)), "projection": matrices}


def significant(rng, n):
    rows = effects(rng, 5 * n)
    kept = np.flatnonzero((np.abs(rows["y"]) > 1.96 * rows["se"]) | (rng.random(5 * n) < 0.05))[:n]
    return {name: values[kept] for name, values in rows.items()}


def p_values(rng, n):
    return {"y": rng.random(n) ** rng.choice([1, 6], n)}


def truncated(name):
    return {"kernel": {"name": name, "truncated": True}}


def given(*arguments, **options):
    return eb.denoise(*arguments, **options).prior.given(se=0.7)


def given_share(*arguments, **options):
    return eb.denoise(*arguments, **options).prior.given(covariates={"x": [2.0]})


def prior(*arguments, **options):
    return eb.denoise(*arguments, **options).prior


NORMAL = {"prior": "normal"}
GRID = {"atoms": {"name": "grid", "size": 20}}
SCALAR_FAMILIES = ("auto", "discrete", "normal", "smooth", "unimodal")
VECTOR_FAMILIES = (
    *("clusters", "deconvolution", "factors", "isotropic", "mixtures", "patterns", "product", "subspace"),
)

# Each name's call, rows and options.
CASES = {
    **{f"family_{name}": (eb.denoise, effects, {"prior": name}) for name in SCALAR_FAMILIES},
    **{f"family_{name}": (eb.denoise, vectors, {"prior": name, "null": None}) for name in VECTOR_FAMILIES},
    "kernel_normal": (eb.fit, pairs, {}),
    "kernel_laplace": (eb.fit, effects, {"kernel": "laplace", **GRID}),
    "kernel_student_t": (eb.fit, estimated, {"kernel": "student_t", **GRID}),
    "kernel_poisson": (eb.fit, counts, truncated("poisson")),
    "kernel_binomial": (eb.fit, trials, truncated("binomial")),
    "kernel_negative_binomial": (eb.fit, dispersed, truncated("negative_binomial")),
    "kernel_chi_square": (eb.fit, variances, {"kernel": "chi_square"}),
    "kernel_normal_mean_variance": (eb.fit, means, {"kernel": "normal_mean_variance"}),
    "own_kernel": (eb.fit, effects, {"kernel": gumbel, **GRID}),
    "kernel_list": (eb.fit, mixed, {"kernel": ["normal", "poisson"], **GRID}),
    "count_pairs": (eb.denoise, count_pairs, {"kernel": "poisson", "prior": "product"}),
    "bounds": (eb.denoise, effects, {"bounds": (0, None), **NORMAL}),
    "moderation": (eb.denoise, estimated, NORMAL),
    "empirical_null": (eb.denoise, effects, {"null": "empirical", **NORMAL}),
    "implied_counts": (eb.denoise, rates, NORMAL),
    "lazy_nulls": (eb.denoise, pairs, NORMAL),
    "noise_link": (eb.denoise, linked, {"use_noise": True, **NORMAL}),
    "covariates": (eb.denoise, described, NORMAL),
    "null_share": (eb.denoise, stepped, {}),
    "variance_trend": (eb.denoise, trending, NORMAL),
    "linked_rates": (eb.denoise, exposed, {"kernel": "poisson"}),
    "moving_errors": (eb.denoise, relative, {}),
    "formula": (eb.denoise, visits, {"y": "y ~ scale(x) + arm + (1 | unit)", "kernel": "poisson", **NORMAL}),
    "formula_fit": (eb.fit, visits, {"y": "y ~ arm + (x | unit)"}),
    "units": (eb.denoise, repeated, NORMAL),
    "conditions": (eb.denoise, conditions, {"corr": "estimate", "prior": "patterns"}),
    "projected": (eb.denoise, projected, NORMAL),
    "selected": (eb.denoise, significant, {"selection": eb.Significance(others=None), **NORMAL}),
    "kernel_p_value": (eb.denoise, p_values, {"kernel": "p_value", **NORMAL}),
    "given_share": (given_share, stepped, {}),
    "given": (given, linked, {"use_noise": True, "null": None, **NORMAL}),
    "prior_alone": (prior, estimated, {"null": None, **NORMAL}),
}


def learned(name, rows=200):
    call, draw, options = CASES[name]
    return call(**draw(np.random.default_rng(1), rows), **options)


def new_rows(name):
    return CASES[name][1](np.random.default_rng(2), NEW_ROWS)


def figures(thing, rows):
    if isinstance(thing, eb.Fit):
        return {"mean": thing.posterior_mean(**rows), "log_density": thing.log_density(**rows)}
    post = thing.posterior(**rows) if isinstance(thing, eb.Prior) else thing.apply(**rows)
    return post.figures() | {"log_density": post.log_density}


def listed(table):
    return {k: listed(v) if isinstance(v, dict) else v.tolist() for k, v in table.items()}


def main(folder):
    """The notes of each file hold some rows, and the figures that it must give for them."""
    folder.mkdir(exist_ok=True)
    for name in CASES:
        if not (path := folder / f"{name}.ebm").exists():
            thing, rows = learned(name), new_rows(name)
            eb.saving.save(thing, path, {"rows": listed(rows), "figures": listed(figures(thing, rows))})
    if not (path := folder / "groups.ebm").exists():
        rows = new_rows("family_normal")
        groups = {"a": learned("family_normal"), ("b", 2): learned("kernel_laplace")}
        expected = [listed(figures(each, rows)) for each in groups.values()]
        eb.saving.save(groups, path, {"rows": listed(rows), "figures": expected})


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else HERE / f"v{VERSION}")
