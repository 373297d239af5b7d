"""What a report says, in plain words."""

import re

import numpy as np

from empbayes._base.arrays import Array
from empbayes.denoising.summary import selection_lines
from empbayes.fitting import Fit
from empbayes.kernels.selection.base import Selected
from empbayes.kernels.units import Units
from empbayes.plots.view import View
from empbayes.priors import ConditionalPrior, DiscretePrior, PatternPrior

SIGNS_UP_TO = 5  # coordinates; beyond it a null prior for each takes longer than the whole fit

CAPTIONS = {
    "data": "Grey is the data. Blue is what the fitted model expects, so the two should agree.",
    "prior": "The true values, with the noise taken out. Trust the broad shape, not each bump.",
    "shrinkage": "Each row before and after. Noisy rows move furthest, toward where true values are common.",
    "intervals": "The most extreme rows. A dot is the best estimate, and its line the likely range.",
    "convergence": "How far the fit was from the best possible. It should end below the dashed line.",
    "sharing": "Of the effects that are called in either of two columns, the share that are alike in both.",
    "row": "The top row in every column. Each estimate borrows from the row's other columns.",
    "check": (
        "If the stated errors are right, the dots follow the dashed line on the left, and lie in the "
        "grey bars on the right. A flatter line, or dots that fall to the right, mean errors that are "
        "too large. A steeper line, or dots that rise, mean errors that are too small."
    ),
}


def caption(view: View, kind: str) -> str:
    return re.sub(r"\brow(?=s?\b)", view.noun, CAPTIONS[kind])


def number(value: float, detail: float = 0) -> str:
    """With the decimals that give a difference of `detail` three digits."""
    if np.isnan(value):
        return ""
    if not 1e-6 < detail < 1e12:
        return f"{value:.5g}"
    return f"{value:,.{max(0, 2 - int(np.floor(np.log10(detail))))}f}"


def has_signs(view: View) -> bool:
    is_quick = view.posterior is not None and isinstance(view.posterior.prior, PatternPrior)
    return view.null is not None and (is_quick or view.dimension <= SIGNS_UP_TO)


def findings(view: View) -> list[str]:
    result, noun, lines = view.result, view.noun, []
    if view.rows is None:
        lines.append("This model was loaded from a file, which holds no rows.")
    else:
        causes = ", ".join(f"{count:,} {cause}" for cause, count in view.data.left_out().items() if count)
        each = f", with {view.dimension} values each" * (view.dimension > 1)
        rest = f" Some were not learned from: {causes}." if causes else ""
        if isinstance(kernel := view.data.kernel, Units):
            each = f", with {len(kernel.observations):,} observations in all"
        lines.append(f"There are {len(view.data.rows):,} {noun}s{each}.{rest}")
    if view.unit_model and view.unit_model.formula:
        lines.append(
            f"The model is {view.unit_model.formula.text}. A unit's true values are its random terms, "
            "on the scale of the link and with the other terms at zero."
        )
    if view.has_sample and not view.transformed:
        lines += [_spread(view, axis) for axis in view.axes]
        lines += _infinities(view)
    if population := view.population:
        lines.append(
            f"The true values have a mean of {population.mean()}, and a standard deviation of "
            f"{population.sd()}. Each range in brackets is a 90% interval."
        )
    if view.rows is not None and isinstance(chosen := view.data.kernel, Selected):
        lines += [f"{line[0].upper()}{line[1:]}." for line in selection_lines(chosen)]
    if view.posterior and view.null is not None and has_signs(view):
        called = (view.posterior.svalue <= 0.1).reshape(view.means.shape)
        lines += [
            _calls(view, axis, view.means[called[:, axis], axis] - view.null[axis]) for axis in view.axes
        ]
        lines += _doubts(view)
    prior = view.posterior and view.posterior.prior
    if isinstance(prior, ConditionalPrior) and prior.trends.uses_noise:
        lines.append(
            f"Here noisy {noun}s tend to have other true values than precise ones, so each {noun} is pulled "
            "toward what is usual at its own noise level. --no-use-noise turns that off."
        )
    if isinstance(result, Fit):
        lines.append(
            f"The fit puts the true values on {len(result.prior):,} points, and "
            + ("is the best possible, within its tolerance. " if result.converged else "did NOT converge. ")
            + f"Such points overstate how sure each {noun} is: for intervals, use denoise."
        )
    return lines


def _infinities(view: View) -> list[str]:
    lines, prior = [], view.result.prior
    if share := view.estimates.peakless.mean():
        lines.append(
            f"{share:.1%} of the {view.noun}s have no raw value: on its own, such a {view.noun}'s best value "
            "is infinite, at a bound, or not unique."
        )
    if isinstance(prior, DiscretePrior):
        far = ((prior.points < view.reach[0]) | (prior.points > view.reach[1])).any(axis=1)
        if far.any():
            lines.append(
                f"{prior.weights[far].sum():.1%} of the prior lies so far out that it may stand for "
                "infinity. The data hardly tell where it is, nor the means that depend on it."
            )
    return lines


def _doubts(view: View) -> list[str]:
    """Why a top row's interval can leave out the null while its sign is in doubt."""
    assert view.posterior
    assert view.null is not None
    top, axis = view.leaders, view.axes[0]
    clear = (top.low > view.null[axis]) | (top.high < view.null[axis])
    if not (view.posterior.lfsr.reshape(view.means.shape)[top.rows, axis][clear] > 0.5).any():
        return []
    return [
        f"Some intervals leave out {number(view.null[axis])} though the {view.noun} is not called. Calls "
        f"assume the worst: that as many {view.noun}s as the data allow have exactly no effect. "
        "If none can, use --null none."
    ]


def _spread(view: View, axis: int) -> str:
    def middle(values: Array) -> str:
        values = values[np.isfinite(values)]
        low, high = np.quantile(values, [0.05, 0.95]) if len(values) else (np.nan, np.nan)
        if low == high:
            return f"at {number(low)}"
        return f"between {number(low, high - low)} and {number(high, high - low)}"

    name = f"{view.theta_names[axis]}: nine" if view.theta_names != ["value"] else "Nine"
    raw, true = (
        view.estimates.values[:, axis],
        f"in ten true values lie {middle(view.prior_draws[..., axis])}.",
    )
    if np.isnan(raw).all():
        return f"{name} {true}"
    return f"{name} in ten raw values lie {middle(raw)}. With the noise taken out, nine {true}"


def _calls(view: View, axis: int, offsets: Array) -> str:
    assert view.null is not None
    null, where = number(view.null[axis]), f" in {view.theta_names[axis]}" * (view.dimension > 1)
    if not len(offsets):
        return f"No {view.noun} can be told from {null}{where} with confidence."
    return (
        f"{(offsets > 0).sum():,} {view.noun}s can be called above {null}{where}, "
        f"and {(offsets < 0).sum():,} below. Expect at most about one in ten of those calls to be wrong."
    )
