"""Says which parts of a model lead up to a router, and keeps the others from being built or read."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .layers import LAYER_LISTS
from .messages import InputError

_LAYER = re.compile(rf"(?:^|\.)(?:{'|'.join(LAYER_LISTS)})\.(\d+)\.(.*)")
# Text never passes through these.
_OTHER_TOWER = re.compile(r"vision|visual|audio|sound|projector|^(talker|code2wav|mtp)$")
_AFTER_THE_LAYERS = re.compile(r"(?:^|\.)(?:lm_head|head|hc_head\w*|norm|norm_f|final_layer_?norm)(?:\.|$)")
# The last two are what Granite's checkpoints call them.
_EXPERTS = ("experts", "input_linear", "output_linear")
# Granite's shared expert, JetMoE's attention and Laguna's selection bias have those names too.
_NOT_THE_EXPERTS = re.compile("shared_mlp|self_attention|e_score_correction_bias")


class _LeftOut(torch.nn.Module):
    """Holds no weights. A model that sets up the part it stands for reaches that part, whose tensors have no memory."""

    def __init__(self, part: torch.nn.Module) -> None:
        super().__init__()
        vars(self)["_part"] = part  # An assignment would register it.

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_part"), name)

    def forward(self, *_args: Any, **_kwargs: Any) -> None:
        raise InputError("this model runs a part that was left out before its router; use routerlab.record_routers")


@dataclass(frozen=True)
class Pruning:
    last_layer: int
    layer_count: int
    # The block that holds the last router and its experts. None keeps them: if wanted, or of an unknown family.
    last_block: str | None
    encoder_only: bool

    def needs(self, name: str) -> bool:
        """Takes a tensor's name in the checkpoint or in the model."""
        parts = name.split(".")
        if any(map(_OTHER_TOWER.search, parts)) or (self.encoder_only and parts[0] == "decoder"):
            return False
        layer = _LAYER.search(name)
        if layer is None:
            return not _AFTER_THE_LAYERS.search(name)
        if int(layer[1]) != self.last_layer:
            return int(layer[1]) < self.last_layer
        return self.last_block is None or not set(_EXPERTS) & set(parts) or bool(_NOT_THE_EXPERTS.search(name))

    @contextmanager
    def applied(self, tied_head: bool) -> Iterator[None]:
        """Models built inside lack the large parts that `needs` refuses.

        Lowering num_hidden_layers would not do: some families derive a layer's type or a table's width from it.
        """

        def prune(_parent: torch.nn.Module, name: str, child: torch.nn.Module | None) -> torch.nn.Module | None:
            if child is not None and (_OTHER_TOWER.search(name) or (name == "lm_head" and not tied_head)):
                return _LeftOut(child)
            if name in LAYER_LISTS and isinstance(child, torch.nn.ModuleList) and len(child) == self.layer_count:
                self._drop_experts(child[self.last_layer])
                return child[: self.last_layer + 1]
            # Some models register their list while it is empty. Registering it again shortens it.
            for list_name in LAYER_LISTS:
                if child is not None and isinstance(layers := getattr(child, list_name, None), torch.nn.ModuleList):
                    child.add_module(list_name, layers)
            return None

        # torch documents that a hook may return a replacement, but annotates it as returning None.
        register: Any = torch.nn.modules.module.register_module_module_registration_hook
        with register(prune):
            yield

    def _drop_experts(self, layer: torch.nn.Module) -> None:
        block = dict(layer.named_modules()).get(self.last_block)
        for name in _EXPERTS:
            # Switch reaches into its dictionary of experts as it initialises. They stay, unread.
            if hasattr(block, name) and not isinstance(getattr(block, name), torch.nn.ModuleDict):
                setattr(block, name, _LeftOut(getattr(block, name)))
