"""`python -m routerlab.emit FOLDER FILE.py:FUNC PARAMETERS LOGITS_DTYPE TEST SOCKET_FD`, which router-report runs.

FOLDER holds verify.json, with one tier. It gains test.py, or else the reason in a file named `refused` or `unable`.
"""

import json
import sys
from pathlib import Path

from ..errors import BadInput, Unavailable
from ..worker.messages import TierError


def main(folder: Path, target: str, parameters: str, logits_dtype: str, test: Path) -> None:
    from .kernel import examine
    from .writing import text_of_test

    run = json.loads((folder / "verify.json").read_bytes())["runs"][0]
    try:
        kernel = examine(target, parameters, run["fixture"]["spec"], logits_dtype, run["tiers"][0]["probes"])
        name, text = "test.py", text_of_test(kernel, test)
    except (BadInput, TierError) as error:
        name, text = "refused", str(error)
    except Unavailable as error:
        name, text = "unable", str(error)
    (folder / name).write_bytes(text.encode(errors="backslashreplace"))


if __name__ == "__main__":
    if len(sys.argv) != 7:
        sys.exit("this is run by router-report pr --emit-test")
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], sys.argv[4], Path(sys.argv[5]))
