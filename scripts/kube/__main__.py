"""Start a cluster, run the checks in order, and remove it. Run it through scripts/check-kubernetes."""

import contextlib
import signal
import sys
import tempfile
import time
from pathlib import Path

from checks import Checks
from cluster import Cluster, Failed


def main(tools: Path) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    cluster = Cluster(tools, Path(tempfile.mkdtemp(prefix="dmfpeer-kube-")))
    checks, began = Checks(cluster), time.monotonic()
    try:
        cluster.start()
        for check in checks.in_order():
            outcome = check()
            print(f"{time.monotonic() - began:4.0f} s  {check.__name__.replace('_', ' ')}: {outcome}")
    except Failed as error:
        with contextlib.suppress(Failed):
            print(checks.evidence())
        print(f"FAILED: {error}")
        return 1
    finally:
        cluster.remove()
    print("PASSED")
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
