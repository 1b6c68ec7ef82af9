"""Verify and profile mixture-of-experts router kernels. Importing this package does not import torch."""

from .errors import BadInput, RouterlabError, Unavailable
from .router import Case, Out, Router
from .tier import tier

__all__ = ["BadInput", "Case", "Out", "Router", "RouterlabError", "Unavailable", "tier"]
