"""A wheel's console scripts. Each replaces itself with the compiled command of the same name."""

import os
import signal
import sys
from typing import NoReturn

from ._paths import built_file

_CANNOT_RUN = 3


def _become(command: str) -> NoReturn:
    os.environ["ROUTERLAB_PYTHON"] = os.environ.get("ROUTERLAB_PYTHON") or sys.executable
    # Python ignores these, and a program that it execs would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        program = built_file(f"bin/{command}")
        os.execv(program, [str(program), *sys.argv[1:]])
    except OSError as error:
        print(f"{command}: {error}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)


def verify() -> NoReturn:
    _become("router-verify")


def profile() -> NoReturn:
    _become("router-profile")


def fixture() -> NoReturn:
    _become("router-fixture")


def report() -> NoReturn:
    _become("router-report")
