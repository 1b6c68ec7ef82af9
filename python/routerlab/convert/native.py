"""The compiled router-fixture, which alone knows how odd values are read, what a sound rule is, and the presets."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .._paths import built_file
from .._process import run
from ..record.messages import InputError, MachineError
from ..record.outputs import cannot_write, require_writable


def program() -> str:
    try:
        return str(built_file("bin/router-fixture"))
    except FileNotFoundError as error:
        raise MachineError(str(error)) from error


def version() -> str:
    return run([program(), "--version"], {}).stdout.strip()


def router_fixture(*arguments: str | Path, labels: Mapping[str, str] | None = None) -> list[str]:
    """Returns its notes and raises its error. In both, each key of `labels` is replaced by its value."""
    done = run([program(), *map(str, arguments)], {})
    log = done.stderr
    if labels:
        paths = "|".join(re.escape(path) + (r"\b" if path[-1].isalnum() else "") for path in labels)
        log = re.sub(rf"(?<![\w/])({paths})", lambda match: labels[match[0]], log)
    if done.returncode != 0:
        cause = log.partition("error: ")[2].strip() or f"router-fixture ended with the status {done.returncode}"
        raise (InputError if done.returncode == InputError.exit_code else MachineError)(cause)
    return [line.removeprefix("note: ") for line in log.splitlines()]


def require_no_input(output: Path, inputs: Sequence[str | Path | None]) -> None:
    if output.exists() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise InputError(f"{output} is an input of this run, and would be lost: choose another path")


@contextmanager
def scratch_beside(output: str | None) -> Iterator[tuple[Path, Path]]:
    """Yields the checked output, and a temporary folder on its disk, since /tmp is often small."""
    if output is None:
        raise InputError("give the file to write: -o FILE")
    if output.endswith("/"):
        raise InputError(f"cannot write '{output}': it names a folder; give -o a file")
    path = Path(output)
    require_writable(path)
    try:
        with tempfile.TemporaryDirectory(prefix=".routerlab-", dir=path.resolve().parent) as folder:
            yield path, Path(folder)
    except OSError as error:
        raise cannot_write(path, error) from error
