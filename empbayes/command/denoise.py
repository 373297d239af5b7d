"""`empbayes denoise`: from a file to each row's estimate, interval and sign call."""

from __future__ import annotations

import argparse
import json
import math
import sys
from pathlib import Path
from typing import Any

import empbayes as eb
from empbayes.command import data, kernel
from empbayes.command.output import Output

HELP = "Estimate each row's true value, with an interval and a sign call."
FIGURES, NULL_FIGURES = ["mean", "sd", "low", "high"], ["lfsr", "svalue", "lfdr", "qvalue"]
CALL_RATE = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    data.add_arguments(parser, df="degrees of freedom: student_t, chi_square; normal, if --se is estimated")
    kernel.add_arguments(parser)
    parser.add_argument(
        "--prior", default="auto", metavar="NAME", help="auto (default), or one of those in empbayes plugins"
    )
    parser.add_argument(
        "--null",
        type=_null,
        default="auto",
        metavar="VALUE",
        help="what a true value may equal exactly (default: 0; for counts, nothing); "
        "none, if no value is exactly null; or empirical, to learn the null of z-scores",
    )
    data.add_covariates(parser)
    parser.add_argument(
        "--use-noise",
        action=argparse.BooleanOptionalAction,
        help="whether the prior depends on the noise level (default: if that predicts held-out rows better)",
    )
    parser.add_argument("--level", type=_level, default=0.9, metavar="P", help="of intervals (default: 0.9)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the rows with <y>_mean, _sd, _low, _high and more"
    )
    parser.add_argument(
        "--json", action="store_true", help="print rows, prior, null_share and sign_calls as JSON"
    )


def run(arguments: argparse.Namespace) -> None:
    from empbayes import config, registry

    spec = kernel.truncated(arguments.kernel) if arguments.truncated else arguments.kernel or "normal"
    noise, family = config.part("kernel", spec), registry.build("prior", arguments.prior)
    given = data.load(arguments, noise, ["df"] if registry.name_of("kernel", noise) == "normal" else [])
    output = Output(arguments.out, given, noise, arguments.y)
    # Where only the rows can tell whether there is a null, its columns are checked at writing.
    has_null = isinstance(arguments.null, float | list) or noise.for_data(given.arrays["y"]).is_location
    output.check(FIGURES + NULL_FIGURES if has_null else FIGURES)

    options: dict[str, Any] = {"kernel": noise, "prior": family, "null": arguments.null, **given.arrays}
    options |= {"covariates": given.covariates or None, "use_noise": arguments.use_noise}
    with given.own_names():
        post = eb.denoise(**options, seed=arguments.seed, progress=sys.stderr.isatty())
        wrote = arguments.out and output.write(post.figures(arguments.level))
        text = json.dumps(_summary(post, len(given.arrays["y"]))) if arguments.json else str(post)
    given.note_skipped_lines()
    print(f"{text}\n{wrote}" if wrote and not arguments.json else text)


def _summary(post: eb.Posterior, rows: int) -> dict[str, Any]:
    return {
        "rows": rows,
        "prior": post.choice,
        "null_share": None if post.learned.null_priors is None else post.null_share.tolist(),
        "sign_calls": (post.svalue <= CALL_RATE).sum(axis=0).tolist() if post.has_null else None,
    }


def _null(text: str) -> float | list[float] | str | None:
    if (word := text.lower()) in ("auto", "empirical", "none"):
        return None if word == "none" else word
    values = [_number(part) for part in text.split(",")]
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f'"{text}" is not a number, none or empirical')
    return values if len(values) > 1 else values[0]


def _level(text: str) -> float:
    if not 0 < _number(text) < 1:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number between 0 and 1, such as 0.9')
    return float(text)


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
