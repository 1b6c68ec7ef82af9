"""The exceptions that routerlab raises, and the one that a tier may raise."""


class Unavailable(Exception):
    """This machine cannot run a tier. Raise it, with the reason, while the tier's file is imported."""


class RouterlabError(Exception):
    """A command ended without results."""


class BadInput(RouterlabError, ValueError):
    """Bad arguments or a bad fixture: what makes a command exit with 2."""
