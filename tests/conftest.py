"""Fixtures for the public data and the independent referee, which lie beside the checkout."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import empbayes as eb
from empbayes import registry
from independent import Check, CountCheck

SHARED = Path(__file__).resolve().parents[2] / "shared"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def _present(path):
    if not path.exists():
        pytest.skip(f"needs ../shared/{path.relative_to(SHARED)}")
    return path


def _module(name):
    spec = importlib.util.spec_from_file_location(name, _present(SHARED / "check" / f"{name}.py"))
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def data():
    return _present(SHARED / "data")


@pytest.fixture(scope="session")
def referee():
    return _module("referee")


@pytest.fixture(scope="session")
def workloads():
    return _module("workloads")


@pytest.fixture
def judged():
    """Fit, and confirm the gap, the likelihood and the posterior means, with the referee if present."""

    def judge(rows, **options):
        fit = eb.fit(**rows, **options)
        prior = fit.prior.atoms, fit.prior.weights
        assert fit.converged
        assert fit.gap <= 1e-6
        with np.errstate(all="ignore"):
            check = (CountCheck if "kernel" in rows else Check)(rows, *prior)
            assert check.gap() < 2e-6
            assert not SHARED.exists() or _module("referee").gap(rows, *prior) < 2e-6
        total = np.sum(rows.get("weights", len(rows["y"])))
        assert fit.log_likelihood / total == pytest.approx(check.mean_log_likelihood, abs=1e-7)
        np.testing.assert_allclose(fit.posterior_mean(), check.posterior_mean, 1e-7, 1e-12)
        return fit

    return judge


@pytest.fixture
def own_registry(monkeypatch):
    """Look for plugins afresh, and forget what the test registers."""
    caches = registry.installed, registry.claims, registry.parts
    monkeypatch.setattr(registry, "_registered", {})
    for cached in caches:
        cached.cache_clear()
    yield
    for cached in caches:
        cached.cache_clear()
