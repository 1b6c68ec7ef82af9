"""Verify and profile mixture-of-experts router kernels. Importing this package does not import torch."""

from .api import profile, verify
from .errors import BadInput, RouterlabError, Unavailable
from .layout import LayoutCase, LayoutResults, profile_layout, verify_layout
from .profile_results import ProfileResults, Timing
from .record.live import record_routers
from .router import Case, GateOut, Out, Router
from .tier import tier
from .verify_results import TierResult, VerifyResults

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
