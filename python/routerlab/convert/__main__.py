"""Entry point of `python3 -m routerlab.convert import|export`."""

import os
import signal
import sys

from .cli import main

# A job scheduler's signals should clean up as Ctrl-C does. Under nohup, SIGHUP arrives ignored and must stay so.
for number in (signal.SIGTERM, signal.SIGHUP):
    if signal.getsignal(number) != signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)
os._exit(main(sys.argv[1:]))  # main has flushed stdout, or has reported that it cannot.
