"""Verify and profile mixture-of-experts router kernels. Importing this package does not import torch."""

from typing import TYPE_CHECKING

from .api import profile, profile_layout, verify, verify_layout
from .drop_in import replace_routers, restore_routers
from .errors import BadInput, RouterlabError, Unavailable
from .record.live import record_routers
from .results import ProfileResults, Results, TierResult, Timing, VerifyResults
from .router import Case, GateOut, Out, Router
from .stage import StageCase
from .tier import tier

if TYPE_CHECKING:
    from .ops import align as align
    from .ops import gate as gate
    from .ops import logits as logits
    from .ops import norm as norm
    from .ops import prologue as prologue
    from .ops import route as route

LayoutCase = StageCase
LayoutResults = Results

_OPERATORS = ("align", "gate", "logits", "norm", "prologue", "route")

# The operators are left out, so that `from routerlab import *` needs no torch.
__all__ = [
    "BadInput",
    "Case",
    "GateOut",
    "LayoutCase",
    "LayoutResults",
    "Out",
    "ProfileResults",
    "Router",
    "RouterlabError",
    "StageCase",
    "TierResult",
    "Timing",
    "Unavailable",
    "VerifyResults",
    "profile",
    "profile_layout",
    "record_routers",
    "replace_routers",
    "restore_routers",
    "tier",
    "verify",
    "verify_layout",
]


def __getattr__(name: str) -> object:
    if name not in _OPERATORS:
        raise AttributeError(f"module 'routerlab' has no attribute '{name}'")
    from . import ops

    # From now on it is found without this function, whose time would count in every eager call.
    globals().update({one: getattr(ops, one) for one in _OPERATORS})
    return globals()[name]
