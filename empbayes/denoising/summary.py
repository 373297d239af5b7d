"""A posterior in a few lines of text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from empbayes.kernels.selection.base import Selected
from empbayes.kernels.selection.significance import Significance
from empbayes.priors import PatternPrior

if TYPE_CHECKING:
    from empbayes.denoising.cross_validation import Score
    from empbayes.denoising.learned import Learned
    from empbayes.denoising.posterior import Posterior

LISTED = 5  # coordinates; beyond it only their range is shown


def summary(posterior: Posterior, rows: int, transformed: bool) -> str:
    learned = posterior.learned
    left_out = [f"{count:,} {cause}" for cause, count in posterior.data.left_out().items() if count]
    lines = {
        "units" if learned.unit_model else "rows": f"{rows:,}"
        + (f"; not learned from: {', '.join(left_out)}" if left_out else ""),
        **_learned(learned),
    }
    if posterior.has_population and posterior.prior.dimension == 1:
        mean, sd = posterior.population.mean(), posterior.population.sd()
        lines["true values"] = f"mean {mean} and sd {sd}, with 90% intervals"
    if new := posterior.new_groups:
        counts = " and ".join(f"{count:,} row(s) by {name}" for name, count in new.items())
        lines["new groups"] = f"{counts}; they get the prior of an unknown group"
    is_slow = posterior.data.rows.y[0].size > LISTED and not isinstance(learned.prior, PatternPrior)
    if posterior.has_null and learned.pending and is_slow and not transformed:
        lines["sign calls"] = "see svalue, which is computed on first use"
    elif posterior.has_null:
        if not transformed and learned.nulls is not None:
            lines["null share"] = f"at most {_each(np.ceil(1000 * posterior.null_share) / 1000, '.1%')}"
        lines["sign calls"] = (
            f"{_each((posterior.svalue <= 0.1).sum(axis=0), ',')} at a false sign rate of 10%"
        )
    return _text(lines)


def model_summary(learned: Learned) -> str:
    return _text({"rows": "none; apply(y, ...) gives the posteriors of any", **_learned(learned)})


def _learned(learned: Learned) -> dict[str, str]:
    lines = {"prior": learned.choice}
    if learned.unit_model is not None and learned.unit_model.labels:
        lines["shared"] = f"\n{'':<16}".join(learned.unit_model.effects.lines())
    if (moderation := learned.reader.moderation) is not None:
        typical = _each([each.variance**0.5 for each in moderation], ".3g")
        worth = _each([each.df for each in moderation], ",.1f")
        if (trends := learned.reader.variance_trends) is not None:
            typical = f"a trend in {', '.join(trends.uses[0])}"
        lines["errors"] = f"pulled toward {typical}, worth {worth} degrees of freedom"
    if (null := learned.reader.empirical_null) is not None:
        lines["empirical null"] = (
            f"z-scores centred on {_each(null.centre, '.3f')} with spread {_each(null.spread, '.3f')}"
        )
    if (corr := learned.reader.corr) is not None:
        pairs = corr[np.triu_indices(len(corr), 1)]
        ends = dict.fromkeys(f"{end:.2f}" for end in (pairs.min(), pairs.max()))
        lines["noise"] = f"correlated between columns at {' to '.join(ends)}; see noise_corr"
    if isinstance(kernel := learned.reader.kernel, Selected):
        lines["selection"] = f"\n{'':<16}".join(selection_lines(kernel))
    if learned.reader.counts is not None:
        lines["errors"] = "read as the counts that they imply, which are too small for normal noise"
    if learned.reader.slope:
        moving = "taken to rise and fall with each row's own noise"
        lines["errors"] = f"{lines['errors']}; {moving}" if "errors" in lines else moving
    if scores := [score for score in learned.scores if score.rows]:
        lines["held-out"] = f"\n{'':<16}".join(map(_score, scores))
    return lines


def selection_lines(kernel: Selected) -> list[str]:
    lines, rule = [f"the table holds only {kernel}; the figures allow for that"], kernel.rule
    if isinstance(rule, Significance) and rule.sides == 1 and abs(rule.critical()) < 0.2 and not rule.others:
        lines.append(
            'if y holds sizes of z-scores without their signs, give their p-values to kernel="p_value"'
        )
    return lines


def _text(lines: dict[str, str]) -> str:
    return "\n".join(f"{label:<16}{value}" for label, value in lines.items())


def _score(score: Score) -> str:
    if not score.difference and not score.error:
        return f"{score.name}: chosen"
    tie = abs(score.difference) <= score.error
    return f"{score.name}: {score.difference:+.3f} ± {score.error:.3f} nats a row" + ", a tie" * tie


def _each(values: Any, layout: str) -> str:
    flat = np.ravel(values)
    if len(flat) > LISTED:
        return f"{flat.min():{layout}} to {flat.max():{layout}} over {len(flat)} coordinates"
    return " and ".join(format(value, layout) for value in flat)
