"""Entry point of `python3 -m routerlab.record`."""

import sys

from .cli import main

sys.exit(main())
