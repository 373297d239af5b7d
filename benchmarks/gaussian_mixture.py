"""`eb.denoise` in 20 dimensions beside scikit-learn's choice of a mixture's size by cross-validation."""

import time

import numpy as np
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from threadpoolctl import threadpool_limits

import empbayes as eb
from empbayes.studies.many_dimensions import OVER_ORACLE, SHAPES

SIZES = 1000, 10_000, 100_000


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def ours(y):
    return eb.denoise(y, se=1).mean


def theirs(y):
    with threadpool_limits(1):  # on matrices this small, threads only slow it
        return GridSearchCV(GaussianMixture(random_state=0), {"n_components": range(1, 21)}, cv=5).fit(y)


def main():
    ours(np.arange(3.0))
    print(f"{'':10}{'scikit-learn':>14}" + "".join(f"{rows:>10,}" for rows in SIZES))
    for name in OVER_ORACLE:
        rng = np.random.default_rng(1)
        tables = [SHAPES[name](rng, rows, 20).theta + rng.normal(size=(rows, 20)) for rows in SIZES]
        times = "".join(f"{seconds(ours, y):>9.2f}s" for y in tables)
        print(f"{name:10}{seconds(theirs, tables[0]):>13.2f}s{times}", flush=True)


if __name__ == "__main__":
    main()
