"""Runs a command. This process is a worker for the callables among its tiers that no other can import."""

import contextlib
import contextvars
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

from . import _importable
from ._paths import root
from .errors import RouterlabError

_PATIENCE_SECONDS = 5
_hosting = threading.Lock()


def run(command: list[str], callables: Mapping[str, Callable[..., Any]]) -> subprocess.CompletedProcess[str]:
    environment = {"ROUTERLAB_PYTHON": sys.executable, "ROUTERLAB_ROOT": str(root()), **os.environ}
    addresses = {name: address for name, one in callables.items() if (address := _importable.address_of(one))}
    environment[_importable.VARIABLE] = _importable.describe(addresses)
    if addresses:
        environment["ROUTERLAB_PYTHON"] = sys.executable
    hosted = [f"python:{name}" for name in callables if name not in addresses]
    if not hosted:
        return _run_to_end(command, environment, None)

    from .worker.host import Host

    host = Host(callables)
    if not _hosting.acquire(timeout=_PATIENCE_SECONDS):
        raise RouterlabError("this process is still running a callable of an earlier call, and hosts one at a time")
    ours, theirs = socket.socketpair()

    def serve() -> None:
        try:
            host.serve(ours.fileno())
        finally:
            ours.close()
            _hosting.release()

    # On a thread of its own, so that Ctrl-C and the command's time-out are heard even if a tier never returns.
    thread = threading.Thread(target=contextvars.copy_context().run, args=(serve,), name="routerlab", daemon=True)
    offer = ",".join([str(theirs.fileno()), *hosted])
    # A tier may change the working folder, which is the caller's too.
    with theirs, contextlib.ExitStack() as undo:
        undo.callback(os.chdir, os.getcwd())
        thread.start()
        try:
            return _run_to_end(command, environment | {"ROUTERLAB_CALLER": offer}, theirs)
        finally:
            host.cancel()
            theirs.close()
            thread.join(_PATIENCE_SECONDS)


def _run_to_end(
    command: list[str], environment: dict[str, str], passed: socket.socket | None
) -> subprocess.CompletedProcess[str]:
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        pass_fds=[passed.fileno()] if passed else [],
    ) as process:
        if passed:
            passed.close()  # so that the worker sees the end of the conversation when the command closes its copy
        try:
            output, log = process.communicate()
        except BaseException:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_PATIENCE_SECONDS)
            process.kill()
            raise
    return subprocess.CompletedProcess(command, process.returncode, output, log)
