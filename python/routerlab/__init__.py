"""Verify and profile mixture-of-experts router kernels. Importing this package does not import torch."""

from typing import TYPE_CHECKING

from .api import profile, profile_layout, verify, verify_layout
from .errors import BadInput, RouterlabError, Unavailable
from .record.live import record_routers
from .results import ProfileResults, Results, TierResult, Timing, VerifyResults
from .router import Case, GateOut, Out, Router
from .stage import StageCase
from .tier import tier

if TYPE_CHECKING:
    from .torch_op import route as route

LayoutCase = StageCase
LayoutResults = Results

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
    "StageCase",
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
