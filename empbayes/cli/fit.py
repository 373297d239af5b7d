"""`empbayes fit`: from a file to its prior and its posterior means."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import empbayes as eb
from empbayes._base.errors import InputError
from empbayes.cli import data, flags, kernel, long_flags, output
from empbayes.cli.groups import WHOLE, Groups, Result, each_group
from empbayes.cli.messages import note

HELP = "Estimate the distribution behind a file's estimates."
PARTS = {
    "backend": "the solver (default: newton)",
    "objective": "likelihood for the NPMLE (default), or l2 for the NLP",
    "atoms": "where the prior's atoms may go (default: the backend's own choice)",
}
UNSEEN = """unseen          at least {unseen:,.1f}
new species     {new_species:,.1f} expected from {effort:g} times the effort again"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags.add_arguments(parser)
    parser.add_argument("--config", type=Path, metavar="TOML", help="the model; the next five override it")
    kernel.add_arguments(parser)
    for part, meaning in PARTS.items():
        parser.add_argument(f"--{part}", metavar="NAME", help=meaning)
    parser.add_argument(
        "--effort",
        type=_effort,
        metavar="X",
        help="for truncated counts: predict the new species from X times the effort again (default: 1)",
    )
    flags.add_selection(parser, "none")
    flags.add_limits(parser)
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="of a Dask cluster that can read the Parquet file"
    )
    output.add_arguments(parser, "<y>_mean", "rows, atoms, log_likelihood and gap")


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, arguments.config)
    model = _model(arguments)
    long_flags.settle(arguments, model.kernel)
    if arguments.effort is not None and long_flags.is_long(arguments):
        raise InputError(
            "--effort needs one count for each species, so it takes neither --formula nor --unit."
        )
    species = getattr(model.kernel, "truncated", False) and len(arguments.y) == 1 and arguments.unit is None
    if arguments.effort is not None and not species:
        raise InputError("--effort is for one column of counts whose zeros are never seen (--truncated).")
    if arguments.selected is not None and arguments.scheduler:
        raise InputError("--selected learns from rows in memory, so it does not go with --scheduler.")
    from empbayes._base.threads import single_threaded_libraries
    from empbayes.cli import streamed

    options: dict[str, Any] = {"bounds": flags.bounds_of(arguments), "progress": sys.stderr.isatty()}
    if arguments.selected is None and streamed.is_wanted(arguments, model):
        file = streamed.StreamedFile(arguments, model.kernel)
        with file.rows() as rows, file.given.own_names():
            fit = model.fit(rows, **options).without_rows()
        with single_threaded_libraries(model.settings.threads):
            file.deliver(Groups({WHOLE: file.given.rows}, {WHOLE: Result(fit, {}, _summary(fit, arguments))}))
        return
    given = data.load(arguments, model.kernel)
    files = output.Output(arguments, given, model.kernel, ["mean"])

    def work(part: data.Data, label: str) -> Result:
        fit = model.fit(**part.call, **flags.selection_of(arguments), **options)
        unseen = _unseen(fit, arguments.effort) if species else {}
        with single_threaded_libraries(model.settings.threads):
            means = {"mean": fit.posterior_mean()} if arguments.out else {}
        return Result(fit, means, _summary(fit, arguments, label, **unseen))

    files.deliver(each_group(given, arguments.by, work))


def _summary(
    fit: eb.Fit, arguments: argparse.Namespace, label: str = WHOLE, **unseen: float
) -> str | dict[str, Any]:
    if not arguments.json:
        return f"{fit}\n{UNSEEN.format(**unseen)}" if unseen else str(fit)
    if not fit.converged:
        note(f"the fit{f' of {label}' if label else ''} stopped at its limit before converging.")
    figures = {"atoms": len(fit.prior), "log_likelihood": fit.log_likelihood, "gap": fit.gap, **unseen}
    summary = {name: value if math.isfinite(value) else None for name, value in figures.items()}
    if fit.unit_model is None:
        return summary
    from empbayes.cli.long_table import unit_summary

    return unit_summary(len(fit.units), fit.shared) | summary


def _model(arguments: argparse.Namespace) -> eb.MixingModel:
    from empbayes.fitting import config

    given = {part: getattr(arguments, part) for part in ("threads", *PARTS)}
    keys = config.read(arguments.config or {}, given | {"kernel": kernel.loaded(arguments.kernel)})
    if arguments.truncated:
        keys["kernel"] = kernel.truncated(keys.get("kernel"))
    return eb.MixingModel.from_config(keys)


def _unseen(fit: eb.Fit, effort: float | None) -> dict[str, float]:
    effort = 1.0 if effort is None else effort
    return {"unseen": float(fit.unseen()), "effort": effort, "new_species": float(fit.new_species(effort))}


def _effort(text: str) -> float:
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f'"{text}" is not a number, zero or more')
