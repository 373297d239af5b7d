"""`empbayes apply`: a saved model's posteriors for new rows."""

import argparse
from pathlib import Path
from typing import Any

import empbayes as eb
from empbayes._base.errors import InputError
from empbayes.cli import data, denoise, flags, output, remembered
from empbayes.cli.groups import JOIN, Result, each_group

HELP = "Apply a saved model to a file's rows. The columns are those it was saved with, unless named."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="from --save, or from save() in Python")
    flags.add_arguments(parser, learns=False)
    flags.add_covariates(parser)
    parser.add_argument("--level", type=denoise.level, metavar="P", help="of intervals (default: as saved)")
    output.add_arguments(parser, "the model's figures", "the summary", learns=False)


def run(arguments: argparse.Namespace) -> None:
    output.check_paths(arguments, arguments.model)
    from empbayes.saving import read

    saved, notes = read(arguments.model)
    remembered.recall(arguments, notes)
    if isinstance(saved, dict) and not arguments.by:
        raise InputError(
            f"{arguments.model} holds a model for each group. Name the groups' column with --by."
        )
    first = next(iter(saved.values())) if isinstance(saved, dict) else saved
    kernel, means_only = _kernel(first), isinstance(first, eb.Fit)
    given = data.load(arguments, kernel, [] if means_only else denoise.extra_columns(kernel))
    files = output.Output(arguments, given, kernel, ["mean"] if means_only else denoise.FIGURES)

    def work(part: data.Data, label: str) -> Result:
        model = _model_of(saved, label) if isinstance(saved, dict) else saved
        if model is None:
            raise InputError(f"The model has no such group, which holds {len(part.rows):,} row(s).")
        columns = part.arrays | ({"covariates": part.covariates} if part.covariates else {})
        if isinstance(model, eb.Fit):
            summary: Any = {} if arguments.json else f"{'rows':<16}{len(part.rows):,}"
            return Result(model, {"mean": model.posterior_mean(**columns)}, summary)
        post = model.posterior(**columns) if isinstance(model, eb.Prior) else model.apply(**columns)
        return denoise.result_of(post, arguments)

    files.deliver(each_group(given, arguments.by, work))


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

    source = (
        model if isinstance(model, eb.Prior) else model.prior if isinstance(model, eb.Fit) else model.learned
    )
    kernel: eb.Kernel = source.reader.kernel if source.reader else as_kernel(source.kernel or "normal")
    return kernel
