"""Where the fixed strategies put their atoms."""

import numpy as np
import pytest
from scipy.spatial import Delaunay

import empbayes as eb
from empbayes import registry

RNG = np.random.default_rng(0)
SLANTED = RNG.normal(size=(300, 1)) * 3 + RNG.normal(size=(300, 2))
CROSSED = {"y": [[-1.0, 0], [1, 0]], "cov": [[[1, 0.9], [0.9, 1]], [[1, -0.9], [-0.9, 1]]]}


def candidates(spec, **rows):
    class Spy(eb.AtomStrategy):
        def candidates(self, problem):
            self.points = registry.build("atoms", spec).candidates(problem)
            return self.points

    eb.fit(**rows, atoms=(spy := Spy()), max_iter=0)
    return spy.points


def test_grid_keeps_to_the_hull_for_proportional_noise():
    se = RNG.uniform(0.5, 2, (300, 1)) * [1, 2]
    points = candidates("grid", y=SLANTED, se=se)
    box = np.stack(np.meshgrid(*np.linspace(SLANTED.min(0), SLANTED.max(0), 32).T), -1).reshape(-1, 2)
    assert (Delaunay(SLANTED).find_simplex(box) >= 0).sum() < len(points) < len(box) / 2
    assert eb.fit(SLANTED, se=se, atoms=points).loss == pytest.approx(
        eb.fit(SLANTED, se=se, atoms=box).loss, abs=1e-6
    )


def test_grid_fills_the_box_for_diagonal_noise():
    points = candidates({"name": "grid", "size": 20}, y=SLANTED, se=RNG.uniform(0.5, 2, (300, 2)))
    assert len(points) == 400
    np.testing.assert_allclose([points.min(0), points.max(0)], [SLANTED.min(0), SLANTED.max(0)])


@pytest.mark.parametrize("strategy", ["grid", "ridgeline"])
@pytest.mark.parametrize("spread", [1, 1.5])
def test_atoms_reach_outside_the_box_under_correlated_noise(strategy, spread):
    rows = CROSSED | {"y": spread * np.array(CROSSED["y"])}
    assert eb.fit(**rows, atoms=strategy).loss == pytest.approx(eb.fit(**rows).loss, abs=5e-3)


def test_ridgeline_points_lie_on_the_manifold():
    points = candidates("ridgeline", **CROSSED)
    scores = [np.linalg.solve(s, (y - points).T).T for y, s in zip(CROSSED["y"], CROSSED["cov"], strict=True)]
    np.testing.assert_allclose(np.linalg.det(np.stack(scores, axis=1)), 0, atol=1e-10)
    assert ((scores[0] * scores[1]).sum(axis=1) <= 1e-10).all()


def test_exemplars_are_the_rows_or_a_sample_that_keeps_outliers():
    np.testing.assert_array_equal(np.unique(candidates("exemplars", y=[3, 1, 3, 2], se=1)), [1, 2, 3])
    y = np.append(RNG.normal(size=5000), 1e4)
    points = candidates({"name": "exemplars", "size": 50}, y=y, se=1)
    assert len(np.unique(points)) == 50
    assert np.isin(points, y).all()
    assert points.max() == 1e4


@pytest.mark.parametrize("y", [RNG.normal(size=(50, 20)) * 3, [0, 1e9]])
def test_a_default_grid_too_large_to_build_is_refused(y):
    with pytest.raises(eb.InputError, match='atoms="adaptive"'):
        eb.fit(y, se=1, atoms="grid")
