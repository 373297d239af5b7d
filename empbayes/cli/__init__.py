"""The `empbayes` command. Subcommands import what is heavy only when they run, so that --help is instant."""

import argparse
import errno
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import NoReturn

from empbayes._base.errors import ConvergenceError, InputError
from empbayes.cli import apply, demo, denoise, fit, flags, interrupts, plugins, reproduce
from empbayes.cli.groups import GroupsFailed
from empbayes.cli.messages import note

SUBCOMMANDS = {
    "denoise": denoise,
    "fit": fit,
    "apply": apply,
    "demo": demo,
    "plugins": plugins,
    "reproduce": reproduce,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. Without `argv`, Ctrl-C ends the whole process."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a column's name may not exist in the console's encoding
    try:
        words = sys.argv[1:] if argv is None else argv
        arguments = _parser(words).parse_args(words)
        with interrupts.stopping_at_once() if argv is None else nullcontext():
            arguments.run(arguments)
        sys.stdout.flush()
    except InputError as error:
        return _fail(error, 2)
    except ConvergenceError as error:
        return _fail(error, 1)
    except GroupsFailed as error:
        return _fail(error, 3)
    except KeyboardInterrupt:
        return _fail("interrupted", 130)
    except BrokenPipeError:
        _drop_output()
        return 141
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        _drop_output()
        return _fail(f"the disk is full, so {error.filename or 'the output'} could not be written.", 2)
    return 0


def _drop_output() -> None:
    """Or Python's last flush fails too."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parser(words: Sequence[str]) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="empbayes", description="Learn the distribution behind noisy estimates, and denoise them."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=module.HELP, description=module.HELP, allow_abbrev=False)
        module.add_arguments(subparser)
        flags.add_other_columns(subparser, words)
        subparser.set_defaults(run=module.run)
    return parser


def _fail(cause: object, status: int) -> int:
    note(cause)
    return status
