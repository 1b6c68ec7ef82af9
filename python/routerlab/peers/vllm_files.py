"""Finding vLLM, and loading its compiled operators and single files of it, even where the whole does not import."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

from ..errors import Unavailable
from .packages import import_kernels, require_gpu, version_of

FUSED_MOE = "vllm.model_executor.layers.fused_moe"


def _chosen_library() -> Path | None:
    if not (chosen := os.environ.get("ROUTERLAB_VLLM_LIBRARY")):
        return None
    if not Path(chosen).is_file():
        raise Unavailable(f"ROUTERLAB_VLLM_LIBRARY names {chosen}, which is not a file")
    return Path(chosen)


def _installed_folder() -> Path | None:
    package = importlib.util.find_spec("vllm")
    return Path(package.origin).parent if package and package.origin else None


def folder() -> Path:
    """vLLM's package: the one that holds ROUTERLAB_VLLM_LIBRARY, or else the installed one."""
    chosen = _chosen_library()
    if chosen and (chosen.parent / "__init__.py").is_file():
        return chosen.parent
    if installed := _installed_folder():
        return installed
    raise Unavailable(
        "vllm is not installed: pip install vllm, or set ROUTERLAB_VLLM_LIBRARY to a package's _moe_C*.so"
    )


def _version_in(package: Path) -> str:
    """An editable install's metadata can be older than its last build, which writes this file."""
    with suppress(OSError):
        if found := re.search(
            r"^__version__ = .*?['\"](.+?)['\"]", (package / "_version.py").read_text(), re.MULTILINE
        ):
            return found[1]
    return version_of("vllm") if package == _installed_folder() else "unknown"


def versions() -> dict[str, str]:
    """For a tier's declaration."""
    if chosen := _chosen_library():
        return {"vllm": os.environ.get("ROUTERLAB_VLLM_VERSION") or _version_in(chosen.parent)}
    return {"vllm": _version_in(folder())}


def find_library(name: str = "_moe_C") -> Path:
    chosen = _chosen_library()
    if chosen and name == "_moe_C":
        return chosen
    place = chosen.parent if chosen else folder()
    # Operators move to the libraries for torch's stable interface, whose names sort last.
    if libraries := sorted(place.glob(f"{name}[._]*so")):
        return libraries[-1]
    raise Unavailable(f"{place} has no {name}*.so: build vLLM, or set ROUTERLAB_VLLM_LIBRARY to a build's _moe_C*.so")


def operator(name: str, library: str = "_moe_C", least_capability: tuple[int, int] = (8, 0)) -> Any:
    """A compiled operator, for which nothing of vLLM is imported."""
    path = find_library(library)
    require_gpu(least_capability)
    try:
        torch.ops.load_library(str(path))  # type: ignore[no-untyped-call,unused-ignore]
        return getattr(getattr(torch.ops, library), name).default
    except (OSError, AttributeError) as error:
        cause = error.__cause__ or error
        raise Unavailable(f"{name} does not load from {path} with torch {torch.__version__}: {cause}") from error


def import_file(module: str, least_capability: tuple[int, int] = (8, 0)) -> ModuleType:
    """A module such as "vllm.a.b", or "triton_kernels.a" of the copy that vLLM ships."""
    package = folder()
    require_gpu(least_capability)
    # As in vLLM, a triton_kernels that is installed by itself comes first.
    if importlib.util.find_spec("triton_kernels") is None:
        _add_bare_package("triton_kernels", package / "third_party/triton_kernels")
    if module.startswith("vllm.") and not _imports_whole(package):
        _add_bare_parents(module, package)
    return import_kernels(module, "vllm", least_capability)


@functools.cache
def _imports_whole(package: Path) -> bool:
    """Stand-ins would break a candidate that imports vLLM itself, so they are only for a vLLM that is of no use."""
    installed = _installed_folder()
    if installed and installed.samefile(package):
        with suppress(Exception):  # a package that does not match its torch can raise anything
            importlib.import_module(FUSED_MOE)
            return True
    elif installed and "vllm" in sys.modules:
        raise Unavailable(f"the vLLM in {installed} is imported, and ROUTERLAB_VLLM_LIBRARY names another: unset it")
    for name in [name for name in sys.modules if name.partition(".")[0] == "vllm"]:
        del sys.modules[name]
    for name, stand_in in _stand_ins().items():
        _add_bare_parents(name, package)
        sys.modules[name] = stand_in
    return False


def _add_bare_parents(module: str, package: Path) -> None:
    parts = module.split(".")
    for count in range(1, len(parts)):
        _add_bare_package(".".join(parts[:count]), package.joinpath(*parts[1:count]))


def _add_bare_package(name: str, place: Path) -> None:
    """A package whose files can be imported, and whose __init__.py does not run."""
    spec = importlib.machinery.ModuleSpec(name, None, origin=str(place / "__init__.py"))
    spec.submodule_search_locations, spec.has_location = [str(place)], True
    sys.modules.setdefault(name, importlib.util.module_from_spec(spec))


def _register_operator(op_name: str, op_func: Callable[..., Any], fake_impl: Callable[..., Any]) -> None:
    torch.library.custom_op(f"vllm::{op_name}", op_func, mutates_args=()).register_fake(fake_impl)


def _platform() -> SimpleNamespace:
    major, minor = torch.cuda.get_device_capability()
    return SimpleNamespace(
        is_cuda=lambda: True,
        is_rocm=lambda: False,
        is_xpu=lambda: False,
        is_arch_support_pdl=lambda: major >= 9,
        is_device_capability=lambda capability: capability in (10 * major + minor, (major, minor)),
        is_device_capability_family=lambda family: family // 10 == major,
    )


def _triton_kernels_version() -> str:
    """vLLM's name for the generation of its interface."""
    if importlib.util.find_spec("triton_kernels.matmul_ogs") is None:
        return "3.8"
    return "3.6" if hasattr(importlib.import_module("triton_kernels.tensor"), "SparseMatrix") else "3.5.1"


def _stand_ins() -> dict[str, Any]:
    """The modules that the kernels' files import, and that would bring in the rest of vLLM."""
    triton, language, libdevice = (
        import_kernels(name, "triton", (8, 0))
        for name in ("triton", "triton.language", "triton.language.extra.libdevice")
    )
    multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
    # A wrong answer from these would change what runs, so they have no names but those given.
    answers = {
        "vllm.platforms": SimpleNamespace(current_platform=_platform()),
        "vllm.triton_utils": SimpleNamespace(triton=triton, tl=language, tldevice=libdevice),
        "vllm.utils.platform_utils": SimpleNamespace(num_compute_units=lambda _device=0: multiprocessors),
        "vllm.utils.torch_utils": SimpleNamespace(
            current_stream=torch.cuda.current_stream, direct_register_custom_op=_register_operator
        ),
        "vllm.utils.import_utils": SimpleNamespace(
            has_triton_kernels=lambda: True, get_triton_kernels_version=_triton_kernels_version
        ),
    }
    # These serve the classes round the kernels, which are defined and never made.
    return answers | {
        "vllm.logger": MagicMock(),
        "vllm.model_executor.layers.quantization.utils.quant_utils": MagicMock(),
        f"{FUSED_MOE}.activation": MagicMock(),
        f"{FUSED_MOE}.config": MagicMock(),
        f"{FUSED_MOE}.experts.lora_experts_mixin": MagicMock(LoRAExpertsMixin=type("Unused", (), {})),
        f"{FUSED_MOE}.modular_kernel": MagicMock(FusedMoEExpertsModular=object, FusedMoEExpertsMonolithic=object),
        f"{FUSED_MOE}.topk_weight_and_reduce": MagicMock(),
        f"{FUSED_MOE}.utils": MagicMock(_resize_cache=torch.Tensor.view),
    }
