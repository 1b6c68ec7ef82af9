"""The exceptions that routerlab raises, and the one that a tier may raise."""


class Unavailable(Exception):
    """This machine cannot run a tier. Raise it, with the reason, while the tier's file is imported."""


class RouterlabError(Exception):
    """A command ended without results."""


class BadInput(RouterlabError, ValueError):
    """A command refused its arguments or its fixture (exit code 2)."""
