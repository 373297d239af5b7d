"""The example plugin: its parts are right, and it works once installed."""

import ast
import json
import re
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, stats

import empbayes as eb
from empbayes.cli import main
from test_install import ROOT, run

EXAMPLE = ROOT / "plugins/example"
RNG = np.random.default_rng(0)
LIVES = RNG.exponential(1 / RNG.choice([0.2, 3], 200))
HOURS, FAILED = np.minimum(LIVES, 6), (LIVES < 6).astype(int)
CONFIG = """
kernel = "lifetime"
atoms = { name = "quantiles", size = 50 }
objective = { name = "power_mean", power = 0.2 }
backend = "cnm"
"""
SCRIPT = """
import numpy as np, empbayes as eb, empbayes_example
hours, failed = np.loadtxt("units.csv", delimiter=",", skiprows=1).T
print(empbayes_example.__file__)
print(eb.fit(hours, kernel="lifetime", failed=failed).log_likelihood)
print(eb.MixingModel.from_config("model.toml").fit(hours, failed=failed).log_likelihood)
"""


@pytest.fixture
def example(own_registry, monkeypatch, tmp_path):
    """The example, registered from its source, in a folder with its data and configuration."""
    monkeypatch.syspath_prepend(EXAMPLE)
    eb.register(__import__("empbayes_example"))
    monkeypatch.chdir(tmp_path)
    np.savetxt("units.csv", np.c_[HOURS, FAILED], delimiter=",", header="hours,died", comments="")
    Path("model.toml").write_text(CONFIG)


pytestmark = pytest.mark.usefixtures("example")


def test_it_installs_and_works_from_python_a_configuration_and_the_command(tmp_path):
    home = tmp_path / "venv"
    venv.create(home, symlinks=True)
    python, packages = home / "bin/python", next(home.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *offline, ROOT, EXAMPLE, cwd=tmp_path)
    plain = eb.fit(HOURS, kernel="lifetime", failed=FAILED).log_likelihood
    configured = eb.MixingModel.from_config("model.toml").fit(HOURS, failed=FAILED).log_likelihood

    place, *figures = run(python, "-c", SCRIPT, cwd=tmp_path).stdout.splitlines()
    assert Path(place).is_relative_to(home)
    assert list(map(float, figures)) == pytest.approx([plain, configured])
    line = ["fit", "units.csv", "--config", "model.toml", "--y", "hours", "--failed", "died", "--json"]
    printed = run(home / "bin/empbayes", *line, cwd=tmp_path).stdout
    assert json.loads(printed)["log_likelihood"] == pytest.approx(configured)
    listing = run(home / "bin/empbayes", "plugins", cwd=tmp_path).stdout
    assert re.findall(r"(\w+) +empbayes-example +(\S+)", listing) == [
        ("lifetime", "failed"),
        ("quantiles", "size=100"),
        ("power_mean", "power=0.1"),
        ("cnm", "halvings=30"),
    ]


def test_it_uses_public_names_only():
    nodes = [node for file in EXAMPLE.rglob("*.py") for node in ast.walk(ast.parse(file.read_text("utf-8")))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    used = {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "eb"
    }
    assert {name for name in modules if re.match("empbayes(?!_example)", name)} == {"empbayes"}
    assert used <= set(eb.__all__)


def test_its_parts_pass_the_checks():
    assert eb.testing.check_kernel("lifetime", theta=[0.01, 5], failed=1) is None
    assert eb.testing.check_kernel("lifetime", theta=2, failed=0, y=[0.5, 3], normalised=False) is None
    assert eb.testing.check_backend("cnm") is None


def test_censored_lifetimes_reach_the_optimum():
    fit = eb.fit(HOURS, kernel="lifetime", failed=FAILED)

    def likelihood(rates):
        return rates[:, None] ** FAILED * np.exp(-rates[:, None] * HOURS)

    marginals = fit.prior.weights @ likelihood(fit.prior.atoms)
    dense = np.append(0, np.geomspace(1e-4, 1e4, 5000))
    assert fit.log_likelihood == pytest.approx(np.log(marginals).sum())
    assert np.log((likelihood(dense) / marginals).mean(axis=1).max()) < 2e-6


@pytest.mark.parametrize("backend", ["newton", "cnm"])
def test_the_power_mean_matches_a_general_optimiser(backend):
    y, atoms = np.log(LIVES), np.linspace(-5, 3, 9)
    matrix = stats.norm.pdf(y, atoms[:, None])
    best = optimize.minimize(
        lambda w: -np.log(np.mean((w @ matrix) ** 0.3)) / 0.3,
        np.full(9, 1 / 9),
        bounds=[(1e-12, 1)] * 9,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        tol=1e-12,
    )
    fit = eb.fit(y, se=1, atoms=atoms, backend=backend, objective={"name": "power_mean", "power": 0.3})
    assert fit.loss == pytest.approx(best.fun, abs=1e-5)


def test_the_power_mean_gives_an_outlier_less_weight():
    y = np.append(stats.norm.ppf(np.linspace(0.01, 0.99, 99)), 8)
    fits = [eb.fit(y, se=1, objective=name) for name in ("likelihood", {"name": "power_mean", "power": 0.4})]
    usual, robust = (fit.prior.weights[fit.prior.atoms > 5].sum() for fit in fits)
    assert robust < usual / 5


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--failed died units.csv", 0, "kernel lifetime"),
        ("units.csv --failed=1", 0, "kernel lifetime"),
        ("units.csv --failed hours", 2, 'Column "hours" is not 0 or 1.*data row 1,'),
        ("units.csv --faild died", 2, 'Did you mean "--failed"'),
        ("units.csv --failed", 2, "--failed needs a column"),
        ("units.csv", 2, "failed is --failed"),
    ],
)
def test_its_column_is_a_flag(capsys, line, status, message):
    assert main(f"fit --kernel lifetime --y hours {line}".split()) == status
    assert re.search(message, "".join(capsys.readouterr()))
