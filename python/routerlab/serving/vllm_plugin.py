"""The entry point that vLLM calls in each of its processes. It imports nothing more unless it is turned on."""

import os

from ..record.messages import InputError
from .settings import read_settings

_RECORD, _ROUTER = "ROUTERLAB_RECORD", "ROUTERLAB_ROUTER"


def _variable(setting: str) -> str:
    return _RECORD if setting == "output" else f"{_RECORD}_{setting.upper()}"


def register() -> None:
    given = {
        name.removeprefix(_RECORD).removeprefix("_").lower() or "output": value
        for name, value in os.environ.items()
        if value and (name == _RECORD or name.startswith(f"{_RECORD}_"))
    }
    settings = read_settings(given, _variable) if given else None
    if (router := os.environ.get(_ROUTER) or "0") not in ("0", "1"):
        raise InputError(f"routerlab: {_ROUTER} must be 0 or 1, not '{router}'")
    if settings or router == "1":
        from .vllm_worker import install

        install(settings, replaces_router=router == "1")
