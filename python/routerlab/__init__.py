"""Verify and profile mixture-of-experts router kernels. Importing this package does not import torch."""

from typing import TYPE_CHECKING

from .api import profile, verify
from .errors import BadInput, RouterlabError, Unavailable
from .layout import LayoutCase, LayoutResults, profile_layout, verify_layout
from .profile_results import ProfileResults, Timing
from .record.live import record_routers
from .router import Case, GateOut, Out, Router
from .tier import tier
from .verify_results import TierResult, VerifyResults

if TYPE_CHECKING:
    from .torch_op import route as route

# `route` is left out, so that `from routerlab import *` needs no torch.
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
    "TierResult",
    "Timing",
    "Unavailable",
    "VerifyResults",
    "profile",
    "profile_layout",
    "record_routers",
    "tier",
    "verify",
    "verify_layout",
]


def __getattr__(name: str) -> object:
    if name != "route":
        raise AttributeError(f"module 'routerlab' has no attribute '{name}'")
    from .torch_op import route

    return route
