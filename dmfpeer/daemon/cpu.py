"""Whether numpy runs on this CPU. Its wheels need x86-64-v2 from 2.4 on, and without it end the process."""

import contextlib
import signal
import subprocess
import sys
from pathlib import Path

from dmfpeer.errors import DmfpeerError

X86_64_V2 = {"cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"}


def is_old(cpuinfo: Path = Path("/proc/cpuinfo")) -> bool:
    with contextlib.suppress(OSError), cpuinfo.open() as lines:
        for line in lines:
            if line.startswith("flags"):  # only x86 has this line
                return not X86_64_V2.issubset(line.split())
    return False


def check_numpy() -> None:
    """In a process of its own, since an illegal instruction cannot be caught."""
    done = subprocess.run([sys.executable, "-P", "-c", "import numpy"], capture_output=True)
    if done.returncode == -signal.SIGILL or b"baseline optimizations" in done.stderr:
        raise DmfpeerError(
            f"this numpy needs a newer CPU; run \"{sys.executable} -m pip install 'numpy<2.4'\", "
            "or give the virtual machine the CPU type x86-64-v2 or host"
        )
