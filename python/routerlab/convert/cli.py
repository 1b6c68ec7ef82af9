"""Runs a command, and turns errors into one line and an exit code."""

import shlex
import sys
from collections.abc import Sequence

from ..record.messages import InputError, MachineError, RecordError, say, summarize
from .names import one_line
from .options import parse_export, parse_import

_INTERRUPTED = 130


def _run(command: str, flags: Sequence[str]) -> int:
    # The packages are imported late, so that --help and mistakes in flags need none of them.
    if command == "export":
        fixture, output = parse_export(flags)
        from .exporting import export_fixture

        export_fixture(fixture, output)
        return 0
    request = parse_import(flags)
    from .importing import import_fixture, list_tensors

    return list_tensors(request.files) if request.only_list else import_fixture(request)


def main(arguments: Sequence[str]) -> int:
    """`arguments` are "import" or "export", and then the flags."""
    command, *flags = arguments
    try:
        status = _run(command, flags)
        sys.stdout.flush()
        return status
    except ImportError as missing:
        install = f"{shlex.quote(sys.executable)} -m pip install torch numpy safetensors h5py"
        error: RecordError = MachineError(f"{command} lacks a package ({summarize(missing)}); run: {install}")
    except MemoryError:
        error = MachineError("out of memory: save the router's tensors in a file of their own, as safetensors")
    except RecordError as refusal:
        error = refusal
    except BrokenPipeError:  # As after `--list FILE | head`.
        return 0
    except OSError as failure:
        error = InputError(f"cannot finish the {command}: {summarize(failure)}")
    except KeyboardInterrupt:
        return _INTERRUPTED
    say(f"error: {one_line(str(error))}")
    return error.exit_code
