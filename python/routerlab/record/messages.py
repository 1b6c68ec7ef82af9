"""Errors that end the command with one line and an exit code, and progress lines."""

import sys

from ..errors import BadInput, RouterlabError


class RecordError(RouterlabError):
    """A failure whose message names the cause and the fix."""

    exit_code: int


class InputError(RecordError, BadInput):
    """Bad usage or bad input."""

    exit_code = 2


class MachineError(RecordError):
    """This machine cannot do what was asked."""

    exit_code = 3


def summarize(error: BaseException) -> str:
    """Shortens a library's message, often a page long, to fit inside one of ours."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text.rstrip(".") if len(text) <= 200 else text[:200] + "..."


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
