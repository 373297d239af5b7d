"""Tell how many rows share each draw of the noise, as neighbouring genetic variants do.

Independent noise blurs all detail finer than itself, whatever the prior. So the mean of exp(i ω z) over the
z-scores, at high ω, has a mean square of 1 / rows. Among runs of m copies it is m / rows. That m is the
design effect, by which the rows' weights are divided while the prior is learned.
"""

import numpy as np
from scipy.special import gammaincc

from empbayes._base.arrays import Array, Mask

MOST_ROWS, FEWEST_ROWS = 10_000, 20
LOWEST, SPACING = 4.5, 1.5  # of ω; normal noise leaves 4e-5 of the detail at the first
HEAVY_LOWEST = 30.0  # noise with a kink or heavy tails leaves more, so only close copies can be told
PROBES, LEVEL = 12, 1e-4
LEAST_EFFECT = 2.0  # fewer copies change little
DECAY = 1.5  # near copies differ a little, and so show less than their number


def design_effect(y: Array, se: Array, is_normal: bool) -> float:
    """About how many rows there are for each independent one: 1 unless they clearly say otherwise."""
    share = min(MOST_ROWS / max(len(y), 1), 1)
    if share < 1:
        some = np.random.default_rng(0).choice(len(y), MOST_ROWS, replace=False)
        y, se = y[some], se[some]
    kept = _could_be_copies(y, se) if len(y) >= FEWEST_ROWS else np.zeros(len(y), bool)
    if kept.sum() < FEWEST_ROWS:
        return 1.0
    z, logs = ((y - np.median(y)) / se)[kept].clip(-1e4, 1e4), np.log(se[kept])
    spread = np.subtract(*np.quantile(logs, [0.84, 0.16])) / 2
    logs = (logs - np.median(logs)) / spread if spread > 0.05 else 0 * logs
    # An error computed from y moves with z, which one sign of the second wave can undo. So both must agree.
    power, count = min(_power(z, side * logs, LOWEST if is_normal else HEAVY_LOWEST) for side in (1, -1))
    effect = 1 + (power - 1) / share
    return (
        float(DECAY * effect) if effect >= LEAST_EFFECT and gammaincc(count, count * power) < LEVEL else 1.0
    )


def _power(z: Array, logs: Array, lowest: float) -> tuple[float, int]:
    """The mean square at the lowest waves that are not alike, and their number."""
    # Each wave in z is paired with some in the log error, which copies share too.
    steps = np.mgrid[:PROBES, 1 : 5 if logs.any() else 2].reshape(2, -1)[:, : 2 * PROBES]
    phases = (np.outer(lowest + SPACING * steps[0], z) + np.outer(2 * steps[1], logs)).astype(np.float32)
    waves = np.cos(phases) + 1j * np.sin(phases)
    few = waves[:, :: 1 + len(z) // 1000]
    alike, chosen = np.abs(few @ few.conj().T) > 0.6 * few.shape[1], []  # type: ignore[var-annotated]
    for wave in range(len(waves)):
        if len(chosen) < PROBES and not alike[wave, chosen].any():
            chosen.append(wave)
    powers = np.abs(waves.sum(axis=1)[chosen]) ** 2 / len(z)
    # Errors that are merely overstated leave detail at the first few waves only.
    return float(np.minimum(powers, 5 * np.median(powers)).mean()) if len(chosen) > 2 else 1.0, len(chosen)


def _could_be_copies(y: Array, se: Array) -> Mask:
    """Not rows that tie because y is coarsely rounded or counted, nor one large group with a placeholder."""
    values, labels, counts = np.unique(y, return_inverse=True, return_counts=True)
    if len(values) < 5:
        return np.zeros(len(y), bool)
    gaps = np.lib.stride_tricks.sliding_window_view(np.pad(np.diff(values), 2, "reflect"), 4)
    steps = gaps.min(axis=1)
    multiples = gaps / steps[:, None]
    on_lattice = (np.abs(multiples - np.rint(multiples)) < 0.1).all(axis=1) & (multiples.max(axis=1) < 4.5)
    crowd = counts > max(0.02 * len(y), 20 * counts.mean())
    return np.asarray(~((on_lattice[labels] & (steps[labels] > 0.2 * se)) | crowd[labels]))
