"""Checks what is cheap to check, runs the recorder, and turns errors into exit codes."""

import importlib
import shlex
import signal
import sys
from collections.abc import Sequence

from .messages import MachineError, RecordError, say, summarize
from .options import parse_options
from .outputs import plan_outputs
from .prompts import read_prompts

_NOT_REPRODUCED = 1
_INTERRUPTED = 130


def _require_packages() -> None:
    install = f"{shlex.quote(sys.executable)} -m pip install torch 'transformers>=5.17' h5py"
    for name in ("h5py", "torch", "transformers"):
        try:
            importlib.import_module(name)
        except (ImportError, OSError) as error:
            raise MachineError(f"recording needs {name} ({summarize(error)}); run: {install}") from error
    # Older routers have other names and return other things.
    version = sys.modules["transformers"].__version__
    if tuple(int(part) for part in version.split(".")[:2]) < (5, 17):
        raise MachineError(f"transformers {version} is too old for recording; run: {install}")


def main(arguments: Sequence[str] | None = None) -> int:
    # A job scheduler's SIGTERM should clean up as Ctrl-C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        options = parse_options(arguments)
        plan_outputs(options.output, options.layers or (), options.layers is None, options.prompts)
        prompts = read_prompts(options.prompts)
        _require_packages()
        from .recorder import record  # Imports torch, which takes seconds and may be absent.

        return _NOT_REPRODUCED if False in record(options, prompts).values() else 0
    except RecordError as error:
        say(f"error: {error}")
        return error.exit_code
    except KeyboardInterrupt:
        say("interrupted")
        return _INTERRUPTED
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
