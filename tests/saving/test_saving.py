"""Saved models: what they give back, what they leave out, and which files are refused."""

import copy
import functools
import json
import runpy
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import empbayes as eb
from empbayes import registry
from empbayes.saving import container, read, save
from empbayes.saving.records import RECORDS

SAVED = Path(__file__).parents[1] / "saved"
NEWEST = SAVED / f"v{container.VERSION}"
BY_QUADRATURE = "bounds", "count_pairs", "implied_counts", "moderation", "prior_alone"
KEPT = sorted(SAVED.glob("v*/*.ebm"))
cases = runpy.run_path(str(SAVED / "cases.py"))
learned, new_rows, figures = functools.cache(cases["learned"]), cases["new_rows"], cases["figures"]


class Logistic(eb.Kernel):
    def __init__(self, stretch: float = 1.0):
        self.stretch = stretch

    def log_prob(self, y, theta, se):
        z = (y - theta) / (se * self.stretch)
        return -z - 2 * torch.nn.functional.softplus(-z) - (se * self.stretch).log()


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saving") / "model.ebm"


def kernel_for(name):
    return cases["gumbel"] if name == "own_kernel" else None


def reloaded(thing, path, kernel=None):
    thing.save(path)
    return eb.load(path, kernel)


def assert_same(first, second, rows):
    np.testing.assert_equal(figures(first, rows), figures(second, rows))


def places(value):
    """Every (holder, key) in a document, outside the notes."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [found for key in keys if key != "notes" for found in [(value, key), *places(value[key])]]


def parts(file):
    _, document, numbers = container.read(file)
    return document, np.frombuffer(numbers, container.NUMBER).copy()


@pytest.mark.parametrize("name", cases["CASES"])
def test_a_loaded_model_gives_the_same_bits_and_saves_the_same_bytes(name, path):
    loaded = reloaded(learned(name), path, kernel_for(name))
    assert_same(learned(name), loaded, new_rows(name))
    first = path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize("file", KEPT, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_kept_files_still_give_their_posteriors(file):
    """Never write these files again: they stand for those that users have."""
    thing, notes = read(file, kernel_for(file.stem))
    if file.stem == "groups":
        assert list(thing) == ["a", ("b", 2)]
    pairs = zip(thing.values(), notes["figures"], strict=True) if file.stem == "groups" else None
    for each, expected in pairs or [(thing, notes["figures"])]:
        assert repr(each)
        found = figures(each, notes["rows"])
        for name, values in expected.items():
            # A density by quadrature was saved with the accuracy that the manual states, and is now finer.
            rough = name == "log_density" and file.stem in BY_QUADRATURE
            np.testing.assert_allclose(
                found[name], values, rtol=1e-6, atol=2e-3 if rough else 1e-7, err_msg=name
            )


def test_every_family_kernel_and_record_has_a_kept_file():
    wanted = {f"family_{name}" for name in registry.parts("prior")} | {*cases["CASES"]}
    built_in = [n for n, k in registry.parts("kernel").items() if k.__module__.startswith("empbayes_plugins")]
    wanted |= {f"kernel_{name}" for name in built_in}
    assert wanted <= {file.stem for file in KEPT}, "Add a case to tests/saved/cases.py, and run it."
    types = {holder[key] for file in KEPT for holder, key in places(parts(file)[0]) if key == "type"}
    assert types == set(RECORDS)


def test_the_manual_lists_every_record_and_field():
    page = (SAVED.parents[1] / "docs" / "saving.md").read_text("utf-8")
    common = "kernel: kernel?, reader: reader?, is_location: flag, "
    for name, record in RECORDS.items():
        fields = ", ".join(f"{key}: {kind}" for key, kind in record.fields.items())
        assert f"| `{name}` | `{fields.removeprefix(common)}` |" in page


@pytest.mark.parametrize("name", ["kernel_normal", "family_auto", "lazy_nulls", "moderation", "covariates"])
def test_a_file_holds_no_rows(name, path):
    learned(name).save(path)
    small, rows = path.stat().st_size, cases["CASES"][name][1](np.random.default_rng(1), 2000)
    cases["learned"](name, 2000).save(path)
    content = path.read_bytes()
    assert len(content) < small + 8 * 2000 / 2
    values = np.append(rows["y"], rows["se"])
    found = [v for v in values if v.tobytes() in content or str(v).encode() in content]
    assert len(found) <= rows["y"][0].size  # each coordinate's middle value centres the widest normals


def test_a_loaded_fit_does_all_that_needs_no_rows(path):
    fit, rows = learned("kernel_normal"), new_rows("kernel_normal")
    loaded = reloaded(fit, path)
    for name in ("log_likelihood", "gap", "loss", "converged", "history"):
        assert getattr(loaded, name) == getattr(fit, name)
    assert repr(loaded) == repr(fit)
    assert "converged" in loaded._repr_html_()
    assert eb.fit(**rows, init=loaded).converged
    np.testing.assert_allclose(eb.denoise(**rows, prior=loaded).mean, fit.posterior_mean(**rows))
    for call in (loaded.posterior_mean, loaded.density, loaded.unseen):
        with pytest.raises(eb.InputError, match="needs the fitted rows"):
            call()


def test_a_loaded_model_checks_new_rows_as_the_posterior_does(path):
    rows = cases["pairs"](np.random.default_rng(0), 60)
    frame = pd.DataFrame(np.hstack([rows["y"], rows["se"]]), columns=[*"abst"]).rename("row-{}".format)
    post = eb.denoise(["a", "b"], se=["s", "t"], data=frame, prior="normal")
    model = reloaded(post, path)
    assert b"row-" not in path.read_bytes()
    assert (model.choice, model.scores, model.patterns) == (post.choice, post.scores, post.patterns)
    assert post.choice in repr(model)
    applied = model.apply(["a", "b"], se=["s", "t"], data=frame)
    assert applied.to_frame().equals(post.to_frame())
    np.testing.assert_equal(applied.sample(3), post.sample(3))
    with pytest.raises(eb.InputError, match="Put them in the order"):
        model.apply(["b", "a"], se=["t", "s"], data=frame)
    with pytest.raises(eb.InputError, match="had no covariates"):
        model.apply(**rows, covariates=np.arange(60))


def test_groups_and_notes_come_back(path):
    prior, labels = eb.DiscretePrior([0, 1], [1, 2]), ["é\n", "007", np.int64(7), None, 1.5, ("a", 2)]
    save(dict.fromkeys(labels, prior), path, {"by": ["x"], "rows": np.int64(3)})
    groups, notes = read(path)
    assert (list(groups), notes) == (labels, {"by": ["x"], "rows": 3})


@pytest.mark.parametrize("kernel", [Logistic, Logistic(2.0), eb.Kernel.from_distribution(cases["gumbel"])])
def test_an_own_kernel_is_passed_again(kernel, path):
    rows = new_rows("own_kernel")
    post = eb.denoise(**cases["effects"](np.random.default_rng(0), 40), kernel=kernel, prior="normal")
    assert_same(post, reloaded(post, path, kernel), rows)
    with pytest.raises(eb.InputError, match=r"is your own.*kernel=\.\.\."):
        eb.load(path)
    with pytest.raises(eb.InputError, match="had the columns"):
        eb.load(path, lambda theta, scale: None)


def test_own_kernels_in_a_list_keep_their_places(path):
    kernels, rows = [Logistic(1.0), "laplace", Logistic(3.0)], {"y": np.eye(3), "se": 1}
    prior = eb.DiscretePrior(np.eye(3), [1, 2, 3], kernels)
    assert_same(prior, reloaded(prior, path, kernels), rows)
    with pytest.raises(eb.InputError, match="all of them as a list"):
        eb.load(path, kernels[0])


def test_a_kernel_that_would_be_ignored_is_refused(path):
    reloaded(learned("kernel_laplace"), path, "laplace")
    for kernel in ("normal", Logistic):
        with pytest.raises(eb.InputError, match="not learned under the kernel given"):
            eb.load(path, kernel)


@pytest.mark.usefixtures("own_registry")
def test_a_registered_kernel_goes_by_name_if_its_options_can_be_read_back(path):
    class Doubled(Logistic):
        def __init__(self, stretch: float = 1.0):
            self.stretch = 2 * stretch

    eb.register("kept_logistic", Logistic)
    eb.register("doubled", Doubled)
    assert reloaded(eb.DiscretePrior([0], [1], Logistic(2.5)), path).kernel.stretch == 2.5
    with pytest.raises(eb.InputError, match="is your own"):
        reloaded(eb.DiscretePrior([0], [1], Doubled()), path)


def test_a_fit_opens_without_its_plugins(path):
    document, numbers = parts(NEWEST / "kernel_laplace.ebm")
    document["content"]["outline"]["backend"] = "gone"
    container.write(path, document, [numbers])
    assert "backend gone" in repr(eb.load(path))
    document["content"]["prior"]["kernel"]["name"] = "os.system"
    container.write(path, document, [numbers])
    with pytest.raises(eb.InputError, match="not installed here"):
        eb.load(path)
    assert isinstance(eb.load(path, Logistic).prior.kernel, Logistic)


def test_what_cannot_be_saved_leaves_the_old_file(path):
    class Mine(eb.DiscretePrior):
        pass

    path.write_text("old")
    post = learned("family_normal")
    refused = [
        (post.transform(np.exp), None, "transformed posterior"),
        (eb.ProductPrior([Mine([0], [1])]), None, "Cannot save a Mine"),
        (None, None, "Cannot save None"),
        ({}, None, "no groups"),
        (post, {"a": np.nan}, "JSON data"),
        ({object(): post}, None, "JSON data"),
    ]
    for thing, notes, message in refused:
        with pytest.raises(eb.InputError, match=message):
            save(thing, path, notes)
    assert [(each.name, each.read_text()) for each in path.parent.iterdir()] == [(path.name, "old")]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: b"", "not a model saved by empbayes"),
        (lambda content: b"y,se\n1,2\n", "not a model saved by empbayes"),
        (lambda content: content.replace(b"model 1", b"model 999", 1), "version 999.*newer one"),
        (lambda content: content.replace(b"\n", b"\r\n"), "line endings"),
        (lambda content: content + b"\n", "cut short or altered"),
    ],
)
def test_a_refusal_names_the_cause(change, message, path):
    path.write_bytes(change((SAVED / "v1" / "given.ebm").read_bytes()))
    with pytest.raises(eb.InputError, match=message):
        eb.load(path)


def test_a_path_that_is_no_file_is_refused(tmp_path):
    for wrong in (tmp_path, tmp_path / "absent", 3, "a\0b"):
        with pytest.raises(eb.InputError):
            eb.load(wrong)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_DOCUMENT_BYTES"])
def test_the_limits_hold_both_ways(limit, path, monkeypatch):
    learned("given").save(path)
    monkeypatch.setattr(container, limit, 100)
    for call in (eb.load, learned("given").save):
        with pytest.raises(eb.InputError, match="over the limit of 100"):
            call(path)


def test_a_shape_cannot_ask_for_more_than_the_file_has(path):
    document, numbers = parts(NEWEST / "kernel_laplace.ebm")
    document["content"]["prior"]["atoms"] = [10**12]
    container.write(path, document, [numbers])
    with pytest.raises(eb.InputError, match=r"discrete\.atoms has a wrong shape"):
        eb.load(path)


@settings(max_examples=200)
@given(st.sampled_from(KEPT), st.floats(0, 1, exclude_max=True), st.integers(0, 255), st.booleans())
def test_any_cut_or_changed_byte_is_refused(path, file, where, flip, near_the_start):
    content = file.read_bytes()
    at = int(where * (100 if near_the_start else len(content)))
    path.write_bytes(content[:at] + (bytes([content[at] ^ flip]) + content[at + 1 :] if flip else b""))
    with pytest.raises(eb.InputError):
        eb.load(path, kernel_for(file.stem))


@given(st.sampled_from(KEPT), st.floats(0, 1, exclude_max=True))
def test_any_truncation_is_refused(path, file, where):
    path.write_bytes(file.read_bytes()[: int(where * file.stat().st_size)])
    with pytest.raises(eb.InputError):
        eb.load(path, kernel_for(file.stem))


WRONG = [None, True, -1, 0, 1, 2, 10**30, 0.5, "inf", "nan", "", [], [0], [1, 1], {}, *RECORDS]


def refused_or_usable(path, name, document, numbers, version=container.VERSION):
    container.write(path, document, [numbers])
    path.write_bytes(b"empbayes model %d\n" % version + path.read_bytes().partition(b"\n")[2])
    with suppress(eb.InputError), np.errstate(all="ignore"):
        thing = eb.load(path, kernel_for(name))
        repr(thing)
        if not isinstance(thing, dict):
            figures(thing, new_rows(name if name in cases["CASES"] else "family_normal"))


@settings(max_examples=300)
@given(st.sampled_from(KEPT), st.data())
def test_wrong_content_under_a_right_checksum_raises_only_input_error(path, file, data):
    document, numbers = parts(file)
    everywhere = places(document)
    indices = st.integers(0, len(everywhere) - 1)
    holder, key = everywhere[data.draw(indices)]
    change = data.draw(st.sampled_from(["replace", "move", "remove", "number"]))
    if change == "replace":
        holder[key] = data.draw(st.sampled_from(WRONG))
    elif change == "move":
        source, name = everywhere[data.draw(indices)]
        holder[key] = copy.deepcopy(source[name])
    elif change == "remove":
        del holder[key]
    else:
        numbers[data.draw(st.integers(0, len(numbers) - 1))] = data.draw(
            st.sampled_from([np.nan, np.inf, -np.inf, -1.0, 0.0, 7.0])
        )
    refused_or_usable(path, file.stem, document, numbers, container.read(file)[0])


def test_deep_nesting_is_refused(path):
    document, numbers = parts(NEWEST / "given.ebm")
    for _ in range(50):
        document["content"] = json.loads(json.dumps(document["content"] | {"base": document["content"]}))
    container.write(path, document, [numbers])
    with pytest.raises(eb.InputError, match="nested"):
        eb.load(path)
