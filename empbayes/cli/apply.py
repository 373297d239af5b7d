"""`empbayes apply`: a saved model's posteriors for new rows."""

import argparse
from pathlib import Path
from typing import Any

import empbayes as eb
from empbayes._base.errors import InputError
from empbayes.cli import data, denoise, flags, long_flags, output, remembered
from empbayes.cli.groups import JOIN, Result, each_group
from empbayes.cli.kernel import loaded

HELP = "Apply a saved model to a file's rows. The columns are those it was saved with, unless named."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="from --save, or from save() in Python")
    flags.add_arguments(parser, learns=False)
    flags.add_covariates(parser)
    parser.add_argument("--level", type=flags.level, metavar="P", help="of intervals (default: as saved)")
    parser.add_argument(
        "--kernel", metavar="FILE.py:NAME", help="your own, if the model was learned under it"
    )
    output.add_arguments(parser, "the model's figures", "the summary", learns=False)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, arguments.model)
    from empbayes.saving import read

    saved, notes = read(arguments.model, loaded(arguments.kernel))
    first = next(iter(saved.values())) if isinstance(saved, dict) else saved
    kernel, means_only = _kernel(first), isinstance(first, eb.Fit)
    units = getattr(getattr(first, "learned", first), "unit_model", None)
    long_flags.give_way(arguments, kernel)
    remembered.recall(arguments, notes, units)
    if isinstance(saved, dict) and not arguments.by:
        raise InputError(
            f"{arguments.model} holds a model for each group. Name the groups' column with --by."
        )
    given = data.load(arguments, kernel, [] if means_only else denoise.extra_columns(kernel), saved=units)
    files = output.Output(arguments, given, kernel, ["mean"] if means_only else denoise.FIGURES)

    def work(part: data.Data, label: str) -> Result:
        model = _model_of(saved, label) if isinstance(saved, dict) else saved
        if model is None:
            raise InputError(f"The model has no such group, which holds {len(part.rows):,} row(s).")
        columns = part.call
        if isinstance(model, eb.Fit):
            means = model.posterior_mean(**columns)
            return Result(model, {"mean": means}, _summary(model, len(means), arguments.json))
        post = model.posterior(**columns) if isinstance(model, eb.Prior) else model.apply(**columns)
        return denoise.result_of(post, arguments)

    files.deliver(each_group(given, arguments.by, work))


def _summary(fit: eb.Fit, count: int, as_data: bool) -> str | dict[str, Any]:
    from empbayes.cli.long_table import unit_summary

    if as_data:
        return unit_summary(count, fit.shared) if fit.unit_model else {}
    return f"{'units' if fit.unit_model else 'rows':<16}{count:,}"


def _model_of(saved: dict[Any, Any], label: str) -> Any:
    """The group's model, or None. Each column of --by is matched on its own, so that 1.0 finds 1."""
    from empbayes.data.covariates import matched

    if label in saved:
        return saved[label]
    known = [key.split(JOIN) for key in saved if isinstance(key, str)]
    cells = label.split(JOIN)
    for axis, cell in enumerate(cells):
        cells[axis] = matched(cell, {key[axis] for key in known if len(key) == len(cells)})
    return saved.get(JOIN.join(cells))


def _kernel(model: Any) -> eb.Kernel:
    from empbayes.kernels.building import as_kernel
    from empbayes.kernels.selection.base import plain_kernel

    if isinstance(model, eb.Fit) and model.unit_model:
        return model.unit_model.kernel
    source = (
        model if isinstance(model, eb.Prior) else model.prior if isinstance(model, eb.Fit) else model.learned
    )
    return plain_kernel(source.reader.kernel if source.reader else as_kernel(source.kernel or "normal"))
