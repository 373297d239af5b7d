"""`threads=`: the limits that it respects, and what it leaves alone."""

import math
import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import empbayes as eb
from empbayes._base import cores, threads
from empbayes._base.threads import in_parallel, single_threaded_libraries, thread_count

RNG = np.random.default_rng(0)
SE = RNG.uniform(0.8, 1.2, (20_000, 2))
Y = RNG.choice([0.0, 4.0], (20_000, 1)) + SE * RNG.normal(size=SE.shape)
ROWS = {"y": Y[:, 0], "se": SE[:, 0]}


@pytest.fixture
def four_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 4)


@pytest.fixture
def pools(monkeypatch, four_cores):
    """The size of every pool that work is handed to."""
    sizes, pool = set(), threads._pool
    monkeypatch.setattr(threads, "_pool", lambda size: sizes.add(size) or pool(size))
    return sizes


def global_state():
    libraries = {each["filepath"]: each["num_threads"] for each in threadpool_info()}
    with ThreadPoolExecutor(1) as fresh:
        counts = torch.get_num_threads(), fresh.submit(torch.get_num_threads).result(), thread_count()
    random = torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state())  # noqa: NPY002
    return libraries, counts, random, torch.get_default_dtype(), torch.is_grad_enabled(), np.geterr()


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000\n"}, 1.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("0::/hidden/from/a/container", {"cpu.max": "50000 100000"}, 0.5),
        ("2:cpu,cpuacct:/a\n0::/", {"cpu/a/cpu.cfs_quota_us": "300", "cpu/a/cpu.cfs_period_us": "100"}, 3),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_quotas_of_control_groups(tmp_path, groups, files, expected):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups} if groups else {}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("quota", "asked", "expected"), [(0.5, None, 1), (2.5, None, 3), (2, 6, 2), (math.inf, 99, 8), (4, 3, 3)]
)
def test_the_count_is_the_least_of_the_limits(monkeypatch, quota, asked, expected):
    monkeypatch.setattr(cores, "allowed_cores", lambda: frozenset(range(8)))
    monkeypatch.setattr(cores, "quota", lambda: quota)
    with single_threaded_libraries(asked), single_threaded_libraries():
        assert thread_count() == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux's CPU affinity")
def test_affinity_is_read_at_the_call(monkeypatch):
    def narrowed():
        one = {min(os.sched_getaffinity(0))}
        with monkeypatch.context() as patch:
            patch.setattr(threads, "usable_cores", lambda: 4)
            list(in_parallel(abs, 8))
            os.sched_setaffinity(0, one)
            assert list(in_parallel(lambda _: os.sched_getaffinity(0), 8)) == [one] * 8
        return thread_count()

    with ThreadPoolExecutor(1) as own:
        assert own.submit(narrowed).result() == 1


@pytest.mark.parametrize("count", [1, 2, 3])
def test_exactly_that_many_threads_work(four_cores, count):
    together = threading.Barrier(count, timeout=20)

    def work(_):
        together.wait()
        return threading.get_ident(), torch.get_num_threads()

    with single_threaded_libraries(count):
        names, inner = zip(*in_parallel(work, 12), strict=True)
    assert (len(set(names)), set(inner)) == (count, {1})


def test_another_device_is_fed_by_the_calling_thread(four_cores):
    with single_threaded_libraries(4, "cuda"), single_threaded_libraries():
        assert set(in_parallel(lambda _: threading.get_ident(), 9)) == {threading.get_ident()}


def test_nested_work_runs_in_place(four_cores):
    def work(_):
        with single_threaded_libraries(4):
            return set(in_parallel(lambda _: threading.get_ident(), 9)) == {threading.get_ident()}

    assert all(in_parallel(work, 20))


def test_work_stays_close_ahead_of_the_reader_and_ends_at_an_error(four_cores):
    begun = []

    def work(index):
        begun.append(index)
        return index // (index != 100)

    results = in_parallel(work, 10_000)
    for index in range(100):
        assert next(results) == index
        assert len(begun) <= index + 4 * threads.AHEAD
    with pytest.raises(ZeroDivisionError):
        next(results)
    assert len(begun) <= 100 + 4 * threads.AHEAD


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", True])
@pytest.mark.parametrize("call", [eb.fit, eb.denoise])
def test_bad_counts_are_refused(call, count):
    with pytest.raises(eb.InputError, match="threads"):
        call([1.0, 2.0], se=1, threads=count)


def test_fits_at_once_with_different_counts_are_the_same(four_cores):
    def atoms(count):
        prior = eb.fit(**ROWS, threads=count).prior
        return prior.atoms.tolist(), prior.weights.tolist()

    alone, before = atoms(1), global_state()
    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(atoms, [2, 3, None])) == [alone] * 3
    assert global_state() == before


def test_a_configuration_limits_the_fit(pools):
    eb.MixingModel.from_config({"threads": 3, "backend": "em", "max_iter": 1}).fit(**ROWS).posterior_mean()
    assert pools == {3}


def test_posteriors_keep_their_count_and_do_not_depend_on_it(pools, monkeypatch):
    monkeypatch.setattr("empbayes.priors.posteriors.BLOCK_NUMBERS", 500)

    def figures(count):
        post = eb.denoise(Y[:200], se=SE[:200], prior="normal", threads=count)
        new, given = post.apply(Y[:9], se=1), eb.denoise(Y[:200], se=1, prior=post.prior, threads=count)
        own = post.mean, post.interval(), post.sample(2), post.lfsr, post.lfdr_bound
        return *own, new.transform(np.abs).mean, given.sd

    alone = figures(1)
    assert not pools
    np.testing.assert_equal(figures(3), alone)
    assert pools == {3}


def test_inference_mode_does_not_trouble_the_workers(four_cores):
    with torch.inference_mode():
        assert eb.fit(**ROWS, threads=2).converged
        assert torch.is_inference_mode_enabled()


@pytest.mark.parametrize("call", [eb.fit, eb.denoise])
def test_global_state_is_left_alone_also_after_an_error(call):
    class Failing(eb.Kernel):
        def log_prob(self, y, theta):
            if theta.requires_grad:
                raise KeyboardInterrupt
            return -((y - theta) ** 2) / 2

    before = global_state()
    call(Y[:50, 0], kernel=lambda theta: torch.distributions.Normal(theta, 1.0), threads=1)
    assert global_state() == before
    with pytest.raises(KeyboardInterrupt):
        call(Y[:50, 0], kernel=Failing, threads=1)
    assert global_state() == before


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="this torch has no MKL")
def test_mkl_is_held_to_one_thread_and_let_go():
    def counts():
        before = torch.get_num_threads()
        torch.set_num_threads(2)
        outside = torch.__config__.parallel_info()
        with single_threaded_libraries(1):
            inside = torch.__config__.parallel_info()
        after = torch.__config__.parallel_info()
        torch.set_num_threads(before)
        return outside, inside, after

    with ThreadPoolExecutor(1) as fresh:
        outside, inside, after = fresh.submit(counts).result()
    assert "mkl_get_max_threads() : 1" in inside
    assert after == outside


def test_a_fit_outlives_the_main_thread():
    code = """
import threading, empbayes as eb
fit = eb.fit
def late():
    threading.main_thread().join()
    print(fit([0.1, 0.2, 5], se=1).converged)
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"
