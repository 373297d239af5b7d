"""`empbayes denoise`: from a file to each row's estimate, interval and sign call."""

import argparse
import math
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import empbayes as eb
from empbayes._base.errors import InputError
from empbayes.cli import data, flags, kernel, long_flags, output
from empbayes.cli.groups import Result, each_group

HELP = "Estimate each row's true value, with an interval and a sign call."
FIGURES, NULL_FIGURES = ["mean", "sd", "low", "high"], ["lfsr", "svalue", "lfdr", "qvalue"]
CALL_RATE = 0.1
UNSET = ...  # the default of a flag for which None is a value


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_arguments(
        parser,
        df="degrees of freedom: student_t, chi_square; normal, if --se is estimated",
        corr=f"{flags.COLUMNS['corr']}; or estimate, to learn one matrix for all rows",
    )
    parser.add_argument("--config", type=Path, metavar="TOML", help="the options; flags override it")
    kernel.add_arguments(parser)
    parser.add_argument("--backend", metavar="NAME", help="the solver of --prior discrete")
    parser.add_argument("--prior", metavar="NAME", help="auto (default), or one of those in empbayes plugins")
    parser.add_argument(
        "--null",
        type=_null,
        metavar="VALUE",
        help="what a true value may equal exactly (default: 0; for counts, nothing); "
        "none, if no value is exactly null; or empirical, to learn the null of z-scores",
    )
    flags.add_covariates(parser)
    flags.add_limits(parser)
    flags.add_selection(parser, "auto")
    parser.add_argument(
        "--use-noise",
        action=argparse.BooleanOptionalAction,
        help="whether the prior depends on the noise level (default: if that predicts held-out rows better)",
    )
    parser.add_argument(
        "--level", type=flags.level, default=0.9, metavar="P", help="of intervals (default: 0.9)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.set_defaults(null=UNSET, selected=UNSET)
    output.add_arguments(
        parser, "<y>_mean, _sd, _low, _high and more", "rows, prior, null_share and sign_calls"
    )


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, arguments.config)
    from empbayes import registry
    from empbayes.kernels.building import as_kernel

    options = _options(arguments)
    spec = kernel.truncated(options.get("kernel")) if arguments.truncated else options.get("kernel", "normal")
    noise, family = as_kernel(spec), registry.build("prior", options.get("prior", "auto"))
    if "backend" in options:
        family = family.with_backend(options.pop("backend"))
    long_flags.settle(arguments, noise)
    if long_flags.is_long(arguments) and "df" in arguments.columns and "df" not in noise.column_names():
        raise InputError("A long table takes --df only for a kernel that has it, such as --kernel student_t.")
    learned = (
        {"corr": arguments.columns.pop("corr")[0]} if arguments.columns.get("corr") == ["estimate"] else {}
    )
    given = data.load(arguments, noise, extra_columns(noise))
    # Where only the rows can tell whether there is a null, its columns are checked at writing.
    is_location = not given.long and noise.for_data(given.arrays["y"]).is_location
    has_null = _names_null(options) or is_location or noise.null is not None
    files = output.Output(arguments, given, noise, FIGURES + NULL_FIGURES if has_null else FIGURES)
    options |= {"kernel": noise, "prior": family, "progress": sys.stderr.isatty(), **learned}

    def work(part: data.Data, _: str) -> Result:
        post = eb.denoise(**part.call, **options)
        return result_of(post, arguments)

    files.deliver(each_group(given, arguments.by, work))


def _options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The configuration's keys, under the flags that were given."""
    from empbayes.denoising import config

    options = config.read(arguments.config or {})
    if arguments.ratio and "bounds" in options and arguments.bounds is None:
        raise InputError(
            "With --ratio, the configuration's bounds may be ratios or logarithms. Give --bounds."
        )
    given = {name: getattr(arguments, name) for name in ("prior", "backend", "use_noise", "seed", "threads")}
    given |= {"kernel": kernel.loaded(arguments.kernel), "bounds": flags.bounds_of(arguments)}
    options |= {name: value for name, value in given.items() if value is not None}
    either = {"null": arguments.null, **flags.selection_of(arguments)}
    options |= {name: value for name, value in either.items() if value is not UNSET}
    if arguments.ratio and _names_null(options):
        raise InputError(
            "With --ratio the null is a ratio of 1. Leave out --null, or give none or empirical."
        )
    return options


def _names_null(options: dict[str, Any]) -> bool:
    return isinstance(options.get("null"), int | float | list)


def extra_columns(noise: eb.Kernel) -> list[str]:
    from empbayes.kernels.capabilities import NormalNoise

    return ["df"] if isinstance(noise, NormalNoise) else []


def result_of(post: eb.Posterior, arguments: argparse.Namespace) -> Result:
    figures = post.figures(arguments.level) if arguments.out else {}
    return Result(post, figures, _summary(post) if arguments.json else str(post))


def _summary(post: eb.Posterior) -> dict[str, Any]:
    from empbayes.cli.long_table import unit_summary

    return {
        **(unit_summary(len(post.units), post.shared) if post.learned.unit_model else {}),
        "prior": post.choice,
        "null_share": None if post.learned.null_priors is None else post.null_share.tolist(),
        "sign_calls": (post.svalue <= CALL_RATE).sum(axis=0).tolist() if post.has_null else None,
        **({"new_groups": new} if (new := post.new_groups) else {}),
        **({"selection": asdict(rule)} if isinstance(rule := post.selection, eb.Significance) else {}),
        **({} if (corr := post.noise_corr) is None else {"noise_corr": corr.tolist()}),
    }


def _null(text: str) -> float | list[float] | str | None:
    if (word := text.lower()) in ("auto", "empirical", "none"):
        return None if word == "none" else word
    values = [_number(part) for part in text.split(",")]
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f'"{text}" is not a number, none or empirical')
    return values if len(values) > 1 else values[0]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
