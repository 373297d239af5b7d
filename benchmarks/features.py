"""Time each feature on few rows and on many: `python -m benchmarks.features [NAME...]`.

A name picks the features that start with it. Growth is the ratio of the times, beside that of the rows.
"""

import argparse
import io
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, redirect_stdout
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal

import empbayes as eb
from benchmarks import kernels
from benchmarks.log_prob import with_gradient
from benchmarks.scaling import rows_of, seconds
from empbayes.cli import main as command
from empbayes.studies import shapes
from empbayes.studies.many_dimensions import SHAPES

Data = dict[str, Any]  # the arguments of `eb.fit` or `eb.denoise`
Work = Callable[[], object]
FEW, SOME, MANY = (1000, 10_000), (1000, 100_000), (10_000, 1_000_000)
QUICK_SECONDS = 0.5  # a call this quick is repeated, and the least time counts
FAMILIES = "isotropic", "factors", "normal", "product", "subspace", "patterns", "clusters", "deconvolution"
LEARNED_FROM = 2000  # rows, for the features that start from a prior


class Feature(NamedTuple):
    name: str
    prepare: Callable[[Data], Work]  # what it does first is not timed
    data: Callable[[int], Data]
    sizes: tuple[int, int]


def line(rows: int) -> Data:
    return rows_of("sparse", rows)


def named(prior: str, rows: int) -> Data:
    truth = eb.simulate(prior, rows)
    return {"y": truth.y, **truth.columns}


def vectors(shape: str, dimension: int, noise: str, rows: int) -> Data:
    rng = np.random.default_rng(0)
    y, columns = shapes.observed(rng, SHAPES[shape](rng, rows, dimension).theta, noise)
    return {"y": y, **columns}


def counts(dimension: int, rows: int) -> Data:
    data = kernels.make("poisson", rows * dimension)
    return data | {name: data[name].reshape(rows, dimension) for name in ("y", "exposure")}


def with_covariates(rows: int) -> Data:
    rng, data = np.random.default_rng(1), line(rows)
    size, group = rng.normal(size=rows), rng.integers(20, size=rows)
    y = data["y"] + np.sin(size) + rng.normal(size=20)[group]
    return data | {"y": y, "covariates": {"size": size, "group": group.astype(str)}}


def linked(rows: int) -> Data:
    data = line(rows)
    return data | {"y": data["y"] + 2 * np.log(data["se"])}


def with_df(rows: int) -> Data:
    data = line(rows)
    return data | {"se": data["se"] * np.sqrt(np.random.default_rng(1).chisquare(4, rows) / 4), "df": 4}


def fit(data: Data, **options: Any) -> Work:
    return lambda: eb.fit(**data, **options).posterior_mean()


def denoise(data: Data, **options: Any) -> Work:
    return lambda: eb.denoise(**data, **options).figures()


def learned(data: Data, **options: Any) -> eb.Posterior:
    first = {name: values[:LEARNED_FROM] if np.ndim(values) else values for name, values in data.items()}
    return eb.denoise(**first, **options)


def asked(question: Callable[[eb.Posterior], object], data: Data) -> Work:
    """Of a new posterior each time, since one keeps its figures."""
    model, rows = learned(data).without_rows(), _without_kernel(data)
    return lambda: question(model.apply(**rows))


def saved(data: Data) -> Work:
    post = eb.denoise(**data)
    return lambda: (post.save("model.ebm"), eb.load("model.ebm"))


def run(words: str, data: Data) -> Work:
    def call(words: str) -> None:
        with redirect_stdout(io.StringIO()):
            assert command(words.split()) == 0

    pd.DataFrame(data).assign(group=np.arange(len(data["y"])) % 10).to_csv("in.csv", index=False)
    if words.startswith("apply"):
        call("denoise in.csv --y y --se se --save model.ebm")
    return partial(call, f"{words} in.csv --y y --se se --out out.csv")


def prior_log_prob(data: Data) -> Work:
    prior = learned(data, prior="smooth" if data["y"].ndim == 1 else "deconvolution").prior.to_pyro()
    return partial(with_gradient, prior.log_prob, prior.sample((len(data["y"]),)).requires_grad_())


def _model(data: Data) -> Callable[[], None]:
    prior = learned(data).prior
    columns = {name: torch.tensor(values).float() for name, values in _without_kernel(data).items()}

    def model() -> None:
        shift = pyro.sample("shift", dist.Normal(0.0, 0.1))
        with pyro.plate("rows", len(data["y"])):
            eb.pyro.observe("theta", prior, shift=shift, **columns)

    return model


def svi_step(data: Data) -> Work:
    pyro.clear_param_store()
    svi = SVI(model := _model(data), AutoNormal(model), pyro.optim.Adam({"lr": 0.01}), Trace_ELBO())
    svi.step()
    return svi.step


def posterior_draws(data: Data) -> Work:
    return Predictive(_model(data), {"shift": torch.zeros(10)})


def _without_kernel(data: Data) -> Data:
    return {name: values for name, values in data.items() if name != "kernel"}


@cache
def features() -> list[Feature]:
    return list(_features())


def _features() -> Iterator[Feature]:
    kernel = {name: partial(kernels.make, name) for name in kernels.WORKLOADS}
    circle, stars = partial(named, "circle"), partial(named, "stars")
    twenty = partial(vectors, "streaks", 20, "value")

    yield Feature("fit/normal", fit, line, MANY)
    for name, data in kernel.items():
        yield Feature(f"fit/{name}", fit, data, SOME)
    yield Feature("fit/bounds", partial(fit, bounds=(0, None)), line, SOME)
    yield Feature("fit/l2", partial(fit, objective="l2"), line, SOME)
    yield Feature("fit/2d", fit, circle, FEW)
    yield Feature("fit/2d_l2", partial(fit, objective="l2"), circle, FEW)
    yield Feature("fit/2d_counts", fit, partial(counts, 2), (300, 3000))

    yield Feature("denoise/normal", denoise, line, MANY)
    for name, data in kernel.items():
        yield Feature(f"denoise/{name}", denoise, data, FEW)
    for name in ("smooth", "normal", "unimodal", "discrete"):
        yield Feature(f"denoise/prior_{name}", partial(denoise, prior=name), line, SOME)
    yield Feature("denoise/null_none", partial(denoise, null=None), line, SOME)
    yield Feature("denoise/null_empirical", partial(denoise, null="empirical"), line, SOME)
    yield Feature("denoise/bounds", partial(denoise, bounds=(0, None)), line, FEW)
    yield Feature("denoise/df", denoise, with_df, FEW)
    yield Feature("denoise/covariates", denoise, with_covariates, SOME)
    yield Feature("denoise/noise_level", denoise, linked, SOME)
    yield Feature("denoise/2d_stars", denoise, stars, SOME)
    yield Feature("denoise/2d_counts", denoise, partial(counts, 2), (300, 3000))
    yield Feature("denoise/3d_correlated", denoise, partial(vectors, "helix", 3, "correlated"), FEW)
    yield Feature("denoise/6d_counts", denoise, partial(counts, 6), (300, 3000))
    yield Feature("denoise/20d", denoise, twenty, FEW)
    for name in FAMILIES:
        yield Feature(f"denoise/20d_{name}", partial(_means, name), twenty, FEW)

    for name, question, sizes in [
        ("mean", lambda post: post.mean, MANY),
        ("interval", lambda post: post.interval(), MANY),
        ("quantiles_9", lambda post: post.quantile(np.arange(1, 10) / 10), SOME),
        ("prob", lambda post: post.prob(above=1), MANY),
        ("lfsr_svalue", lambda post: post.svalue, MANY),
        ("sample_100", lambda post: post.sample(100), SOME),
        ("transform", lambda post: post.transform(np.exp).interval(), FEW),
        ("expected_rank", lambda post: post.expected_rank(), FEW),
        ("prob_top", lambda post: post.prob_top(10), FEW),
    ]:
        yield Feature(f"apply/{name}", partial(asked, question), line, sizes)
    yield Feature("apply/counts_interval", partial(asked, lambda p: p.interval()), kernel["poisson"], SOME)
    yield Feature("apply/20d_cov", partial(asked, lambda post: post.cov), twenty, FEW)
    yield Feature("save_load", saved, line, SOME)

    yield Feature("command/fit", partial(run, "fit"), line, SOME)
    yield Feature("command/denoise", partial(run, "denoise"), line, SOME)
    yield Feature("command/denoise_by_10", partial(run, "denoise --by group"), line, SOME)
    yield Feature("command/denoise_report", partial(run, "denoise --report page.html"), line, SOME)
    yield Feature("command/apply", partial(run, "apply model.ebm"), line, SOME)

    for name, data, sizes in [("1d", line, SOME), ("counts", kernel["poisson"], FEW), ("20d", twenty, FEW)]:
        yield Feature(f"pyro/{name}_log_prob", prior_log_prob, data, sizes)
        yield Feature(f"pyro/{name}_svi_step", svi_step, data, sizes)
        yield Feature(f"pyro/{name}_draws_10", posterior_draws, data, sizes)


def _means(family: str, data: Data) -> Work:
    """Without the sign figures, which cost the same under every family."""
    return lambda: eb.denoise(**data, prior=family).mean


def _timed(feature: Feature, rows: int) -> float:
    work = feature.prepare(feature.data(rows))
    first = seconds(work, 1)
    return min(first, seconds(work, 2)) if first < QUICK_SECONDS else first


def _text(time: float) -> str:
    return f"{time:.2f} s" if time >= 1 else f"{time * 1e3:.3g} ms"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="such as fit, denoise/20d or pyro")
    names, known = parser.parse_args().names, [feature.name for feature in features()]
    for name in names:
        if not any(each.startswith(name) for each in known):
            parser.error(f"no feature starts with {name}; there are {', '.join(known)}")
    print("| Feature | Rows | Time | More rows | Time | Growth |\n| --- | --: | --: | --: | --: | --: |")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        run("denoise --report page.html", line(100))()  # pays for the imports
        for feature in features():
            if feature.name.startswith(tuple(names) or ""):
                (few, many), (short, long) = feature.sizes, (_timed(feature, n) for n in feature.sizes)
                cells = f"{few:,}", _text(short), f"{many:,}", _text(long)
                growth = f"{long / short:.1f}x for {many // few}x"
                print(f"| `{feature.name}` | {' | '.join(cells)} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
