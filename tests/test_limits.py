"""Input past a stated limit is refused before memory is taken."""

import tracemalloc

import numpy as np
import pytest

import empbayes as eb

Y = np.arange(4.0)


@pytest.mark.parametrize(
    "call",
    [
        lambda post: eb.fit(np.ones((2, 100_000)), kernel="poisson"),
        lambda post: eb.denoise(np.ones((2, 201)), se=1),
        lambda post: eb.fit(Y, se=1, atoms={"name": "grid", "size": 10**9}),
        lambda post: eb.fit(np.eye(30), se=1, atoms="grid"),
        lambda post: eb.simulate("sparse", 10**12),
        lambda post: post.sample(10**12),
        lambda post: post.expected_rank(10**12),
        lambda post: post.apply(np.zeros(20_000), se=1).quantile(np.full(100_000, 0.5)),
    ],
)
def test_refused_at_once(call):
    post = eb.denoise(Y, se=1, prior="normal")
    tracemalloc.start()
    try:
        with pytest.raises(eb.InputError, match="over the limit"):
            call(post)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_denoise_refuses_more_weight_than_its_evidence_can_resolve():
    with pytest.raises(eb.InputError, match=r"weights add up to 3e\+16.*at most 1e\+15"):
        eb.denoise([0.0, 1.0, 2.0], se=1, weights=1e16)
