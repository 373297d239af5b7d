"""Notes and errors: one line each, on standard error."""

import sys


def note(message: object) -> None:
    print(f"empbayes: {one_line(message)}", file=sys.stderr)


def one_line(text: object) -> str:
    """A cell's control characters must not reach the terminal."""
    return "".join(character if character.isprintable() else " " for character in str(text))
