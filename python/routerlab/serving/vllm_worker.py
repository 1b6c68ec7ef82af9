"""Joins both uses of the plug-in to vLLM's worker: once its model is loaded, and round each real pass."""

import functools
import os
from typing import Any

import vllm
from torch import Tensor
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.fused_moe.router.base_router import BaseRouter
from vllm.v1.worker.worker_base import WorkerWrapperBase

from ..record.live import model_provenance
from ..record.messages import InputError
from ..record.outputs import plan_outputs
from .settings import RecordSettings
from .traffic import TrafficRecorder
from .vllm_blocks import find_blocks
from .vllm_router import Replacement


class Attached:
    def __init__(self, model: Any, config: Any, settings: RecordSettings | None, replaces_router: bool) -> None:
        blocks, runners = find_blocks(model)
        self._replacement = Replacement(blocks, runners) if replaces_router else None
        self._recorder: TrafficRecorder | None = None
        self._is_padding: Tensor | None = None
        # Each stage of a pipeline records its own layers. Other ranks would write the same files.
        if settings and get_tensor_model_parallel_rank() == config.parallel_config.data_parallel_index == 0:
            router = " with routerlab's router" if replaces_router else ""
            provenance = model_provenance(config.model_config.served_model_name, config.model_config.hf_config)
            provenance |= {"command": "vLLM plug-in", "software": f"vllm {vllm.__version__}{router}"}
            self._recorder = TrafficRecorder(blocks, settings, provenance)
            for block in self._recorder.blocks:
                self._watch(self._recorder, block.layer, runners[block.layer])

    def _watch(self, recorder: TrafficRecorder, layer: int, runner: Any) -> None:
        compute = runner.router._compute_routing

        def watched(*args: Any, **kwargs: Any) -> Any:
            weights, ids = compute(*args, **kwargs)
            recorder.see_choice(layer, ids, weights)
            return weights, ids

        def see_padding(*_call: Any) -> None:
            self._is_padding = getattr(get_forward_context(), "is_padding", None)

        runner.router._compute_routing = watched
        runner.register_forward_pre_hook(see_padding)

    def run(self, forward: Any) -> Any:
        if self._recorder:
            self._recorder.begin_pass()
        result = forward()
        if self._recorder:
            self._recorder.end_pass("The model computes its logits without calling its gate.", self._is_padding)
        if self._replacement:
            self._replacement.check_use()
        return result

    def close(self) -> None:
        if self._recorder:
            self._recorder.write()


def install(settings: RecordSettings | None, replaces_router: bool) -> None:
    if replaces_router:
        BaseRouter.supports_monolithic_kernels = False  # vLLM then chooses a back end that asks the router.
        os.environ["VLLM_DISABLE_COMPILE_CACHE"] = "1"  # Its key leaves plug-ins out, so it could hold the other gate.
    execute_model, shut_down = WorkerWrapperBase.execute_model, WorkerWrapperBase.shutdown

    def attached(wrapper: Any) -> Attached:
        if "routerlab" not in vars(wrapper):
            wrapper.routerlab = Attached(wrapper.worker.get_model(), wrapper.vllm_config, settings, replaces_router)
        found: Attached = wrapper.routerlab
        return found

    def load_model(wrapper: Any, *args: Any, **kwargs: Any) -> None:
        if settings:  # before minutes are spent on the weights
            plan_outputs(settings.output, settings.layers or (), settings.layers is None, None)
            if not wrapper.vllm_config.model_config.enforce_eager:
                raise InputError("routerlab: compiled code and CUDA graphs bypass the recording; add --enforce-eager")
        wrapper.worker.load_model(*args, **kwargs)
        attached(wrapper)  # now, ahead of compiling and capturing

    # The executor calls the wrapper. Warm-ups and dummy batches go straight to the worker, so they are not recorded.
    def execute(wrapper: Any, step: Any, *args: Any, **kwargs: Any) -> Any:
        forward = functools.partial(execute_model, wrapper, step, *args, **kwargs)
        return attached(wrapper).run(forward) if step.total_num_scheduled_tokens else forward()

    def shutdown(wrapper: Any) -> None:
        if "routerlab" in vars(wrapper):
            attached(wrapper).close()
        shut_down(wrapper)

    WorkerWrapperBase.load_model = load_model
    WorkerWrapperBase.execute_model = execute
    WorkerWrapperBase.shutdown = shutdown
