"""Our router in a loaded transformers model (docs/training.md). torch is imported only when one of these is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import dtype


def replace_routers(model: Any, *, logits_dtype: dtype | None = None) -> list[str]:
    """Makes every MoE layer of a transformers model route with `routerlab.route`, and returns the routers' names.

    Logits are rounded to `logits_dtype`, by default fp32, before experts are chosen. If any router cannot be replaced,
    this raises BadInput and changes nothing.
    """
    from .routers import put_in

    return put_in(model, logits_dtype)


def restore_routers(model: Any) -> None:
    """Gives the model its own routers back. It does nothing to one that has them."""
    from .routers import take_out

    take_out(model)
