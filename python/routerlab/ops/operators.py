"""The operators `routerlab::NAME`, and the short way round them for an eager call that nothing is watching.

An operator is opaque to torch.compile, so its kernel is chosen for each call's batch size and never frozen in a trace.
"""

from collections.abc import Mapping
from threading import get_ident
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..errors import BadInput
from .backward import gate_gradients, product_gradients
from .launch import Launch
from .steps import ALIGN, DEFAULTS, GATE, LOGITS, NORM, PROLOGUE, ROUTE, TYPES, Step, checked_results

_SCHEMA_TYPES = {Tensor: "Tensor", Tensor | None: "Tensor?", torch.dtype | None: "ScalarType?"}
_SETTINGS = frozenset((int, float, bool, str, type(None), torch.dtype))
_PLAIN = frozenset((Tensor, torch.nn.Parameter))
_DIFFERENTIABLE = (LOGITS, GATE, ROUTE)
_MOST_LAUNCHES = 4096
_launches: dict[tuple[Any, ...], Launch] = {}


def call(step: Step, given: dict[str, Any]) -> tuple[Tensor, ...]:
    if torch.compiler.is_compiling() or _is_watched():
        return _through_operator(step, given)
    trained = []
    for name, value in given.items():
        if (kind := type(value)) in _SETTINGS:
            continue
        if kind not in _PLAIN or value.is_neg():
            return _through_operator(step, given)
        if value.requires_grad:
            trained.append(name)
    if not trained or not torch.is_grad_enabled():
        return _launch(step, given)
    if step not in _DIFFERENTIABLE:
        return _through_operator(step, given)
    results: tuple[Tensor, ...] = _Eager.apply((step, given, trained), *[given[name] for name in trained])
    return results


class _Eager(torch.autograd.Function):
    """The operator's derivative, without the operator's time for each of its many arguments."""

    @staticmethod
    def forward(ctx: Any, asked: tuple[Step, dict[str, Any], list[str]], *_trained: Tensor) -> tuple[Tensor, ...]:
        ctx.step, given, ctx.trained = asked
        results = _launch(ctx.step, given)
        ctx.returned = ctx.step.returned(given)
        _keep(ctx, given, dict(zip(ctx.returned, results, strict=True)))
        return results

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        found = _gradients(ctx, ctx.step, dict(zip(ctx.returned, incoming, strict=True)), set(ctx.trained))
        return None, *map(found.get, ctx.trained)


def _is_watched() -> bool:
    """By a mode, a transform or a tracer, each of which must see the operator."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._len_torch_function_stack()
        or torch._C._are_functorch_transforms_active()
        or torch._C._is_tracing()
        or forward_ad._current_level >= 0
    )


def _launch(step: Step, given: Mapping[str, Any]) -> tuple[Tensor, ...]:
    layouts = [v if type(v) in _SETTINGS else (v.shape, v.stride(), v.dtype, v.device) for v in given.values()]
    key = (step.name, get_ident(), *given, *layouts)
    if (launch := _launches.get(key)) is None:
        if len(_launches) >= _MOST_LAUNCHES:
            _launches.clear()
        launch = _launches[key] = Launch(step, given)
    return launch(given)


def _through_operator(step: Step, given: Mapping[str, Any]) -> tuple[Tensor, ...]:
    given = step.completed(given)
    for name, value in given.items():
        if not isinstance(value, Tensor):
            continue
        # Torch would give an operator that has no rule for tangents a derivative of zero.
        unpack: Any = forward_ad.unpack_dual  # which has no types
        if forward_ad._current_level >= 0 and unpack(value).tangent is not None:
            raise BadInput(f"routerlab.{step.name} has no derivative in forward mode: use backward, or detach {name}")
        if step.written and value.requires_grad and torch.is_grad_enabled():
            raise BadInput(
                f"routerlab.{step.name} works in place and has no derivative, and {name} requires one: "
                "call it under torch.no_grad(), or train with routerlab.route"
            )
    results = getattr(torch.ops.routerlab, step.name)(*[given[name] for name in step.arguments])
    results = (results,) if len(step.results) == 1 else results
    return tuple([results[step.results.index(name)] for name in step.returned(given)])


def _schema(step: Step) -> str:
    def declared(name: str) -> str:
        kind = _SCHEMA_TYPES.get(TYPES[name]) or TYPES[name].__name__
        return f"{kind.replace('Tensor', f'Tensor({name[0]}!)') if name in step.written else kind} {name}"

    results = "Tensor" if len(step.results) == 1 else f"({', '.join(['Tensor'] * len(step.results))})"
    return f"({', '.join(map(declared, step.arguments))}) -> {results}"


def _define(step: Step) -> Any:
    def packed(found: Mapping[str, Tensor], like: Tensor) -> Any:
        """A result that was not asked for is empty."""
        results = tuple(found[name] if name in found else like.new_empty(0) for name in step.results)
        return results[0] if len(results) == 1 else results or None

    def run(*arguments: Any) -> Any:
        given = dict(zip(step.arguments, arguments, strict=True))
        return packed(dict(zip(step.returned(given), _launch(step, given), strict=True)), arguments[0])

    # Torch also comes here, and not to `run`, if any one tensor is on the meta device.
    def shapes(*arguments: Any) -> Any:
        given = step.completed(dict(zip(step.arguments, arguments, strict=True)))
        written, like = checked_results(step, given), arguments[0]
        found = {name: like.new_empty(written[name][0], dtype=written[name][1]) for name in step.returned(given)}
        return packed(found, like)

    operator = torch.library.custom_op(
        f"routerlab::{step.name}", run, mutates_args=step.written, device_types=("cpu", "cuda"), schema=_schema(step)
    )
    operator.register_fake(shapes)
    return operator


def _give_derivative(operator: Any, step: Step) -> None:
    def keep(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        given = dict(zip(step.arguments, inputs, strict=True))
        results = dict(zip(step.results, (output,) if step is LOGITS else output, strict=True))
        _keep(ctx, given, {name: results[name] for name in step.returned(given)})

    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        wanted = {name for name, is_needed in zip(step.arguments, ctx.needs_input_grad, strict=True) if is_needed}
        return tuple(
            map(_gradients(ctx, step, dict(zip(step.results, incoming, strict=True)), wanted).get, step.arguments)
        )

    operator.register_autograd(backward, setup_context=keep)


def _keep(ctx: Any, given: dict[str, Any], results: dict[str, Tensor]) -> None:
    """Only the gate's derivative reads results, and not the weights, which the caller may so change in place."""
    known = given | {name: results[name] for name in ("logits", "ids") if name in results and "ids" in results}
    tensors = {name: value for name, value in known.items() if isinstance(value, Tensor)}
    ctx.names = list(tensors)
    ctx.settings = {name: value for name, value in known.items() if name not in tensors}
    ctx.save_for_backward(*tensors.values())


def _gradients(ctx: Any, step: Step, by: Mapping[str, Tensor], wanted: set[str]) -> dict[str, Tensor]:
    known = DEFAULTS | ctx.settings | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
    found = {"logits": by["logits"].float()} if step is LOGITS else _through_gate(known, by, wanted)
    if step is not GATE:
        found |= product_gradients(known, found["logits"], wanted)
    return {name: gradient.to(known[name].dtype) for name, gradient in found.items() if name in wanted}


def _through_gate(known: dict[str, Any], by: Mapping[str, Tensor], wanted: set[str]) -> dict[str, Tensor]:
    """What the forward pass did not return is computed again, and has the same bits."""

    def again(step: Step, **changed: Any) -> tuple[Tensor, ...]:
        return call(step, {name: known[name] for name in step.arguments} | changed)

    if known["logits"] is None:
        (known["logits"],) = again(LOGITS, pdl=False)
    experts = known["ids"]
    if known["replicas"] is not None:
        experts = torch.where(experts < 0, -1, again(GATE, replicas=None, pdl=False)[1])
    found = gate_gradients(known, experts.long(), by["weights"].float(), "expert_scale" in wanted)
    if known["return_logits"]:
        found["logits"] = found["logits"] + by["logits"]
    return found


for _step in _DIFFERENTIABLE:
    _give_derivative(_define(_step), _step)
for _step in (ALIGN, NORM, PROLOGUE):
    _define(_step)
