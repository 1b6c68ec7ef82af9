"""Exceptions as messages that can cross the C interface."""

import traceback
from pathlib import Path

_OWN_FOLDER = str(Path(__file__).parent)


class TierError(Exception):
    """A mistake in a tier's name, signature or results, which its message explains better than a traceback would."""


def describe(error: BaseException) -> str:
    """A TierError's message, or one line on the error and then the traceback from the user's first frame."""
    if isinstance(error, TierError):
        return str(error)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_OWN_FOLDER, "<frozen importlib")):
        frames = frames.tb_next
    if frames is None and not isinstance(error, SyntaxError):
        frames = error.__traceback__
    headline = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
    return f"{headline}\n{''.join(traceback.format_exception(type(error), error, frames)).rstrip()}"
