"""`python -m routerlab.worker SOCKET_FD`, which router-verify and router-profile start for Python tiers."""

import faulthandler
import sys

from .._log import forgive_log_errors
from .host import Host


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or not arguments[0].isdigit():
        print(
            "usage: python -m routerlab.worker SOCKET_FD (router-verify and router-profile run this)", file=sys.stderr
        )
        return 2
    forgive_log_errors()
    faulthandler.enable()  # a segmentation fault shows the line of Python that led to it
    try:
        host = Host()
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 3
    return host.serve(int(arguments[0]))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
