"""Entry point of `python3 -m routerlab.record`."""

import sys

from .._log import forgive_log_errors
from .cli import main

forgive_log_errors()
sys.exit(main())
