"""Readies the standard streams for a command, and for the interpreter's exit after it."""

import io
import os
import sys


def prepare() -> None:
    """Opens /dev/null in place of a closed stream, and has text that cannot be encoded escaped."""
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # It was closed, and the next file to be opened would take its place.
            stream = open(os.devnull, "r" if name == "stdin" else "w")  # noqa: SIM115
            setattr(sys, name, stream)
        if name != "stdin" and isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def flush_or_discard() -> None:
    """Flushes standard output and standard error, and discards what cannot be written.

    Python would otherwise try again at exit, complain, and replace the command's exit status with 120.
    """
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
