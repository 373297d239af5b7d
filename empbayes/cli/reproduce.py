"""`empbayes reproduce`: run a study, and write its figure and table."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from empbayes._base.errors import InputError, unknown
from empbayes.studies import STUDIES

HELP = "Regenerate a study's table and figure: calibration, or one from the papers."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="the study; leave it out to list them")
    parser.add_argument("--quick", action="store_true", help="few rows and runs: a check, not a result")
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="for NAME.png and NAME.csv (default: here)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--data", type=Path, metavar="PATH", help="the file, for a study of real data")


def run(arguments: argparse.Namespace) -> None:
    name, folder, data = arguments.name, arguments.out, arguments.data
    if name is None:
        width = max(map(len, STUDIES))
        print("\n".join(f"{name:<{width}}  {study.summary}" for name, study in STUDIES.items()))
        return
    if name not in STUDIES:
        raise unknown("study", name, STUDIES, "Studies")
    study = STUDIES[name]
    if study.data and data is None:
        raise InputError(f'Study "{name}" needs --data: {study.data}.')
    if data is not None and not study.data:
        raise InputError(f'Study "{name}" simulates its own data. Leave out --data.')

    from empbayes._base.threads import single_threaded_libraries
    from empbayes.studies.run import Run

    settings = Run(arguments.quick, arguments.seed, data, sys.stderr.isatty())
    figure, table = folder / f"{name}.png", folder / f"{name}.csv"
    with _writing(folder):  # find out before the long work
        if data is not None and data.exists() and table.exists() and table.samefile(data):
            raise InputError(f"Cannot write {table}: it is the input file. Choose another --out.")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    function = study.load()
    with single_threaded_libraries():
        report = function(settings)
    print(f"{study.summary}{' (quick mode)' * arguments.quick}\n\n{report}\n")
    with _writing(folder):
        report.write(figure, table)
    print(f"Wrote {figure} and {table}.")


@contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write in the folder {folder}: {error.strerror}.") from None
