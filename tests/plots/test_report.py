"""The report, as text and in a real browser."""

import shutil

import numpy as np
import pytest

import empbayes as eb
from empbayes.plots import layout
from empbayes.plots.report import write_report

MARKUP = '<b id="theirs">a & "b"</b>'
NORMAL = eb.NormalMixturePrior([1], [0], [1])


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        yield browser.new_page()
        browser.close()


def test_in_a_browser(page, tmp_path):
    y = np.random.default_rng(0).normal(0, 2**0.5, 300)
    y[7], y[8] = 9, np.nan
    post, path = NORMAL.posterior(y, se=1), tmp_path / "r.html"
    write_report({MARKUP: post}, path, MARKUP, [MARKUP], {MARKUP: [f"{MARKUP}{i}" for i in range(300)]})
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(path.as_uri())

    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert not errors
    assert page.locator("script, link, #theirs").count() == 0
    assert page.title() == page.inner_text("h1") == page.inner_text("h2") == MARKUP
    assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth > 500)") == [True] * 5
    assert page.locator("figcaption").count() == 5
    first = page.locator(".top tbody tr").first.locator("td").all_inner_texts()
    assert first == [f"{MARKUP}7", "9.00", "4.50", "3.34 to 5.66", "under 0.1%"]
    summary = page.inner_text("ul")
    assert "300 rows" in summary
    assert "1 missing" in summary
    assert f"{((post.svalue <= 0.1) & (post.mean > 0)).sum()} rows can be called above 0" in summary
    assert page.inner_text(".verdict").startswith("No sign of wrong errors")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_a_fit_warns_of_its_errors_and_of_stopping_early(tmp_path):
    y = np.random.default_rng(0).normal(size=1000)
    eb.fit(y, se=2, backend="em", max_iter=200, tol=1e-8).report(tmp_path / "r.html")
    text = (tmp_path / "r.html").read_text()
    assert "The errors look too large" in text
    assert "did NOT converge" in text
    assert "90% interval" not in text


def test_only_the_largest_groups_get_pictures(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "MOST_GROUPS", 1)
    write_report({rows: NORMAL.posterior(np.arange(rows), se=1) for rows in (2, 5, 3)}, tmp_path / "r.html")
    sections = (tmp_path / "r.html").read_text().split("<h2>")[1:]
    assert [(each[0], each.count("<img")) for each in sections] == [("5", 5), ("2", 0), ("3", 0)]


def test_a_failure_leaves_the_old_page(tmp_path):
    (path := tmp_path / "r.html").write_text("old")
    with pytest.raises(eb.InputError, match="row_labels"):
        write_report(NORMAL.posterior([1.0, 2.0], se=1), path, row_labels=["a"])
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
