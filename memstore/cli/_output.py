"""What all commands print and exit with."""

import sys

from memstore import InvalidArgument, MemStoreError, SessionNotFound, Unavailable

_EXIT_CODES = {InvalidArgument: 2, SessionNotFound: 3, Unavailable: 4}


def exit_code(error: MemStoreError) -> int:
    return next((code for kind, code in _EXIT_CODES.items() if isinstance(error, kind)), 1)


def printable(text: str) -> str:
    """The text with each control character spelled out, so that it cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in text)


def print_error(message: str) -> None:
    print(f"memstore: {printable(message)}", file=sys.stderr)
