"""Memory maps, Parquet files and Dask collections give what the same rows give in memory."""

import json
import mmap
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from scipy.special import logsumexp
from scipy.stats import norm

import empbayes as eb
from empbayes.cli import main
from empbayes.streaming import coreset, source
from empbayes.streaming.passes import StreamedPasses

SCHEDULER = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
ROWS = 12_000
RNG = np.random.default_rng(0)
SE = RNG.uniform(0.7, 1.4, ROWS)
THETA = RNG.choice([0.0, 0.0, 0.0, 4.0], ROWS)
Y = THETA + SE * RNG.normal(size=ROWS)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(source, "MOST_LOADED", 1000)
    monkeypatch.setattr(source, "PIECE_NUMBERS", 4000)


@pytest.fixture
def mapped(tmp_path):
    def make(values, mode="r"):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, values)
        return np.load(path, mmap_mode=mode)

    return make


@pytest.fixture(scope="module")
def local():
    return eb.fit(Y, se=SE)


@pytest.fixture(scope="module")
def cluster():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1, "memory_limit": None}
    with LocalCluster(n_workers=2, processes=True, scheduler_kwargs=SCHEDULER, **options) as cluster:
        yield cluster


def assert_same(fit, other):
    assert isinstance(fit.rows, source.Source)
    assert fit.converged
    assert fit.outline == other.outline
    assert fit.log_likelihood == pytest.approx(other.log_likelihood, abs=1e-6 * other.outline.weight)


def test_the_likelihood_and_gap_are_those_of_all_the_rows(mapped, local, monkeypatch):
    monkeypatch.setattr(source, "PIECE_NUMBERS", 1100)  # more pieces than one merge takes
    fit = eb.fit(mapped(Y), se=mapped(SE))
    assert_same(fit, local)
    log_f = logsumexp(norm.logpdf(Y, fit.prior.atoms[:, None], SE), axis=0, b=fit.prior.weights[:, None])
    heights = np.exp(norm.logpdf(Y, np.linspace(-5, 9, 500)[:, None], SE) - log_f).mean(axis=1)
    assert fit.log_likelihood == pytest.approx(log_f.sum(), rel=1e-10)
    assert np.log(heights.max()) <= fit.gap + 1e-8
    assert fit.history[-1].rows == ROWS
    np.testing.assert_allclose(fit.log_density(), log_f, 1e-8)
    np.testing.assert_allclose(fit.posterior_mean(), fit.without_rows().posterior_mean(Y, se=SE), 1e-8, 1e-9)


def test_rows_that_do_not_bin_are_sampled_and_a_lone_one_gets_its_atom(mapped, monkeypatch):
    monkeypatch.setattr(coreset, "MOST_ROWS", 300)
    rng = np.random.default_rng(1)
    corr = np.tile(np.eye(2), (3000, 1, 1))
    corr[2000:, 0, 1] = corr[2000:, 1, 0] = 0.5  # so that only one piece has correlations
    rows = {"se": rng.uniform(0.5, 2, (3000, 2)), "corr": corr}
    y = rows["se"] * rng.normal(size=(3000, 2))
    y[1234] = 30
    fit = eb.fit(mapped(y), **rows)
    assert_same(fit, eb.fit(y, **rows))
    np.testing.assert_allclose(fit.posterior_mean()[1234], 30, 1e-3)


COUNTS = RNG.poisson(THETA + 1).astype(np.int32)
GAPS = np.where(np.arange(ROWS) < 4100, np.nan, Y)


@pytest.mark.parametrize(
    ("y", "arguments"),
    [
        (COUNTS, {"kernel": "poisson"}),
        (COUNTS[:3000].reshape(-1, 2), {"kernel": "poisson", "tol": 1e-4}),
        (Y[:1500], {"kernel": lambda theta: torch.distributions.Normal(theta, 1.0), "tol": 1e-4}),
        (GAPS, {"se": np.where(THETA + Y > 10, 0, SE), "weights": COUNTS, "bounds": (0, None)}),
        (Y, {"se": 1, "atoms": np.linspace(-3, 7, 40), "init": "l2"}),
    ],
    ids=["counts", "pairs of counts", "own kernel", "left out", "fixed atoms"],
)
def test_other_rows_and_models(mapped, y, arguments):
    fit, other = eb.fit(mapped(y), **arguments), eb.fit(y, **arguments)
    assert isinstance(fit.rows, source.Source)
    assert fit.outline == other.outline
    assert fit.loss == pytest.approx(other.loss, abs=fit.outline.tol)
    noise = {name: arguments[name] for name in {"se"} & {*arguments}}
    np.testing.assert_allclose(other.posterior_mean(mapped(y), **noise), other.posterior_mean(), 1e-8, 1e-9)


def test_small_maps_and_models_that_cannot_stream_are_loaded(mapped):
    assert len(eb.fit(mapped(Y[:500]), se=1).data.rows) == 500
    assert len(eb.fit(mapped(Y), se=1, objective="l2").data.rows) == ROWS
    assert len(eb.fit(mapped(Y[:1500]), se=1, backend="em", max_iter=2).data.rows) == 1500


def test_changes_to_a_copy_on_write_map_survive(mapped):
    y = mapped(Y, "c")
    y += 100
    assert eb.fit("y", se=1, data={"y": y}).prior.mean == pytest.approx(101, abs=0.1)
    np.testing.assert_array_equal(y, Y + 100)


@pytest.mark.skipif(not hasattr(mmap, "MADV_DONTNEED"), reason="pages cannot be released here")
def test_mapped_pages_are_released(mapped):
    psutil = pytest.importorskip("psutil")
    y = mapped(Y)
    eb.fit(np.asarray(y)[1:], se=1)
    assert [each.rss for each in psutil.Process().memory_maps() if each.path == str(y.filename)] == [0]


@pytest.mark.parametrize("kind", ["map", "dask"])
def test_bad_rows_are_refused_by_their_true_number(mapped, local, kind):
    make = mapped if kind == "map" else lambda values: da.from_array(values, 5000)
    se = SE.copy()
    se[[4321, 11_000]] = -1
    with pytest.raises(eb.InputError, match=r"se is negative in 2 rows \(first: row 4321, value -1.0\)"):
        eb.fit(make(Y), se=se)
    with pytest.raises(eb.InputError, match="row 4321"):
        np.asarray(local.posterior_mean(make(Y), se=np.where(np.arange(ROWS) == 4321, -1, SE)))
    with pytest.raises(eb.InputError, match="se has 4,000 rows and y has 12,000"):
        eb.fit(make(Y), se=SE[:4000])
    with pytest.raises(eb.InputError, match="No rows are left to fit: 12000 missing"):
        eb.fit(make(Y * np.nan), se=1)
    with pytest.raises(eb.InputError, match=r"impossible at every atom in 1 row \(row 9876"):
        eb.fit(make(1.0 * (np.arange(ROWS) == 9876)), kernel="poisson", atoms=[0.0])


def test_a_streamed_fit_saves_and_plots_but_holds_no_rows(mapped, tmp_path):
    fit = eb.fit(mapped(Y), se=1)
    fit.save(tmp_path / "fit.ebm")
    assert repr(eb.load(tmp_path / "fit.ebm")) == repr(fit) == repr(pickle.loads(pickle.dumps(fit)))
    fit.plot("convergence")
    with pytest.raises(eb.InputError, match="streamed"):
        fit.certify()


def test_dask_series_frames_and_unknown_lengths(local):
    frame = dd.from_pandas(pd.DataFrame({"y": Y, "se": SE, "name": "a", "n": range(ROWS)}), npartitions=3)
    assert eb.fit(frame.y, se=frame.se).loss == pytest.approx(local.loss, abs=1e-6)
    fit = eb.fit("y", se="se", data=frame[frame.n >= 4000])  # its first partition is empty
    assert_same(fit, eb.fit("y", se="se", data=frame.compute()[4000:]))
    means = fit.posterior_mean("y", se="se", data=frame)
    assert isinstance(means, da.Array)
    np.testing.assert_allclose(means.compute(), fit.posterior_mean(Y, se=SE), 1e-8, 1e-9)
    y = da.from_array(Y, 5000)
    assert eb.fit(y[y > 0], se=1).outline.rows == (Y > 0).sum()


def test_nothing_collects_dask_rows_silently(local):
    y = da.from_array(Y, 5000)
    for call in (eb.denoise, local.prior.posterior, lambda *y, **se: eb.fit(*y, **se, objective="l2")):
        with pytest.raises(eb.InputError, match="compute"):
            call(y, se=1)


@pytest.fixture
def table(tmp_path):
    path = tmp_path / "rows[1].parquet"
    columns = {"y": Y, "se": SE, "name": np.arange(ROWS).astype(str), "file_row_number": COUNTS}
    pd.DataFrame(columns).to_parquet(path, row_group_size=2500)
    return path


def run(path, *words):
    return main(["fit", str(path), "--y", "y", "--se", "se", "--json", *map(str, words)])


@pytest.mark.parametrize(("name", "read"), [("out.parquet", pd.read_parquet), ("out.csv.gz", pd.read_csv)])
def test_the_command_streams_parquet_in_and_out(table, local, tmp_path, capsys, monkeypatch, name, read):
    monkeypatch.setattr("empbayes.tables.read_table", None)
    assert run(table, "--out", tmp_path / name, "--save", tmp_path / "fit.ebm", "--threads", 1) == 0
    printed, out = json.loads(capsys.readouterr().out), read(tmp_path / name)
    assert printed["rows"] == ROWS
    assert printed["log_likelihood"] == pytest.approx(local.log_likelihood, abs=1e-6 * ROWS)
    assert list(out) == ["y", "se", "name", "file_row_number", "y_mean"]
    np.testing.assert_array_equal(out["name"].astype(int), np.arange(ROWS))
    np.testing.assert_allclose(out["y_mean"], eb.load(tmp_path / "fit.ebm").posterior_mean(Y, se=SE), 0, 1e-8)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(("cell", "fault"), [("-1", "is negative"), ("one", "is not a number")])
def test_the_command_names_a_streamed_bad_row(tmp_path, capsys, cell, fault):
    path = tmp_path / "bad.parquet"
    pd.DataFrame({"y": Y, "se": np.where(np.arange(ROWS) == 9000, cell, "1")}).to_parquet(path)
    assert run(path) == 2
    assert f'Column "se" {fault} in 1 row (data row 9001' in capsys.readouterr().err


def test_the_command_on_a_cluster(cluster, table, local, capsys):
    assert run(table, "--scheduler", cluster.scheduler_address) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["log_likelihood"] == pytest.approx(local.log_likelihood, abs=1e-6 * ROWS)
    assert run(table, "--scheduler", cluster.scheduler_address, "--by", "name") == 2
    assert "--scheduler needs a fit without --by" in capsys.readouterr().err


def test_a_cluster_matches_the_local_fit_also_when_a_worker_stops(cluster, mapped, local, monkeypatch):
    rows = {"y": da.from_array(Y, 4000), "se": da.from_array(SE, 4000)}
    here, slopes, stopped = eb.fit(mapped(Y), se=SE), StreamedPasses.slopes, []

    def stopping(*arguments, **options):
        if not stopped:
            held = client.has_what()
            stopped.append(max(held, key=lambda worker: len(held[worker])))
            assert held[stopped[0]]
            [nanny] = [each for each in cluster.workers.values() if each.worker_address == stopped[0]]
            cluster.sync(nanny.close)  # unlike retiring it, this hands its pieces to no one
        return slopes(*arguments, **options)

    with Client(cluster) as client:
        whole = eb.fit(**rows)
        monkeypatch.setattr(StreamedPasses, "slopes", stopping)
        broken = eb.fit(**rows)
        assert stopped
        assert len(client.nthreads()) == 1
        np.testing.assert_allclose(broken.posterior_mean().compute(), here.posterior_mean(), 1e-6, 1e-9)
    for fit in (whole, broken):
        assert_same(fit, local)
        assert fit.log_likelihood == pytest.approx(here.log_likelihood, rel=1e-12)
