"""The covariates' effects as numbers to read: the best straight lines and contrasts, with their errors.

The prior's own coefficients are shrunk, and dropped if weak, so they would make poor estimates. These come
from one unshrunk regression of each channel's working responses.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from empbayes._base.arrays import Array
from empbayes.data.effects import Effects
from empbayes.denoising.covariates.channel import Channel
from empbayes.denoising.covariates.learning import Coordinate
from empbayes.priors.terms import NOISE, Design, Terms

MOST_CONTRASTS = 30  # a grouping with more levels is reported by its random effects
# The name of each channel's effects, and a factor for its values: half a log variance is a log scale.
CHANNELS = ("{}", 1.0), ("log scale: {}", 0.5), ("null log odds: {}", 1.0)


def effects_of(coordinates: Sequence[Coordinate], names: Sequence[Any] | None) -> Effects:
    """The location's effects always, and those on the scale and the null share where they are in use."""
    found = []
    for axis, (_, design, _, model) in enumerate(coordinates):
        for index, (channel, (title, factor)) in enumerate(zip(model.channels, CHANNELS, strict=True)):
            size, wanted = factor * (model.unit if index == 0 else 1), channel.result()[0].uses
            wanted += tuple(term.name for term in model.terms.covariates) * (index == 0)
            for term, name, estimate, error in (
                _regressed(channel, model.terms, design, model.rows.weights) if wanted else ()
            ):
                if term in wanted:
                    name = title.format(name) if names is None else f"{names[axis]}: {title.format(name)}"
                    found.append((name, size * estimate, size * error))
    labels, estimates, errors = zip(*found, strict=True) if found else ((), (), ())
    return Effects(tuple(labels), np.array(estimates, float), np.array(errors, float))


def _regressed(
    channel: Channel, terms: Terms, design: Design, weights: Array
) -> Iterator[tuple[str, str, float, float]]:
    """Each effect's term, name, estimate and standard error."""
    (responses, information), clusters = channel.responses, None
    columns, named = [design.matrix[:, 0]], []
    for index, curve in enumerate(terms.curves):
        if curve.name == NOISE and NOISE not in channel.result()[0].uses:
            continue
        named.append(
            (
                curve.name,
                "log noise level" if curve.name == NOISE else curve.name,
                len(columns),
                1 / (curve.spread or 1),
            )
        )
        columns += list(design.matrix[:, terms.span(index)[[1, 0]]].T)
    for group, codes, effects in zip(terms.groups, design.codes, channel.result()[0].effects, strict=True):
        levels = sorted(set(codes.tolist()), key=group.labels.__getitem__)
        if len(levels) > MOST_CONTRASTS:
            clusters = codes if clusters is None and effects[1, -1] else clusters
            yield from (
                (group.name, f"{group.name}[{group.labels[k]}]", effects[0, k], effects[1, k] ** 0.5)
                for k in levels
                if effects[1, -1]
            )
            continue
        for level in levels[1:]:
            named.append((group.name, f"{group.name}[{group.labels[level]}]", len(columns), 1.0))
            columns.append(1.0 * (codes == level))
    x = np.column_stack(columns)
    gram = (x.T * (weights * information)) @ x
    inverse = np.linalg.pinv(gram, 1e-10, hermitian=True)
    estimates = inverse @ (x.T @ (weights * information * responses))
    # The larger of the model's error and the sandwich, which allows for curves and for many small groups.
    scores = x * (information * (responses - x @ estimates))[:, None]
    sums = (
        scores * np.sqrt(weights)[:, None]
        if clusters is None
        else np.column_stack([np.bincount(clusters, weights * s) for s in scores.T])
    )
    variances = np.maximum(inverse.diagonal(), ((sums @ inverse) ** 2).sum(axis=0))
    errors = np.where((inverse @ gram).diagonal() > 0.999, np.sqrt(variances), np.inf)
    yield from ((term, name, estimates[k] * unit, errors[k] * unit) for term, name, k, unit in named)
