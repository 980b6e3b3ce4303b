"""Run the benchmarks that the pages in docs/benchmarks show, and write their output into those pages.

A block is a fenced `python scripts/bench ...` command, followed by a region between two markers. Runs with
different --only may go at once. A benchmark that fails leaves its region as it was.
"""

import argparse
import fcntl
import itertools
import math
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from dmfpeer.atomic import replacing

BENCH = Path(__file__).resolve().parent
ROOT = BENCH.parents[1]
PAGES = ROOT / "docs" / "benchmarks"
DATA = "DATA/"
# The exit status of a benchmark that ran to its end but failed a check. Its figures are true, so are written.
CHECK_FAILED = 3
BLOCK = re.compile(
    r"^```sh\npython scripts/bench (?P<arguments>[^#\n]+?) *(?:# *(?P<note>[^\n]*))?\n```\n\n"
    r"<!-- figures -->\n(?P<region>.*?)^<!-- end of figures -->$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    page: Path
    arguments: str
    note: str


def blocks(folder):
    return [
        Block(page, found["arguments"], found["note"] or "")
        for page in sorted(folder.glob("*.md"))
        for found in BLOCK.finditer(page.read_text())
    ]


def choose(among, text):
    """An exact match goes alone, or a command that begins another could never be run by itself."""
    exact = [block for block in among if block.arguments == text]
    return exact or [block for block in among if text in block.arguments]


def as_markdown(output):
    """Tables stay as they are, and anything else is fenced."""
    parts = []
    for is_table, lines in itertools.groupby(output.splitlines(), lambda line: line.startswith("|")):
        if text := "\n".join(line.rstrip() for line in lines).strip("\n"):
            parts.append(text if is_table else f"```text\n{text}\n```")
    return "\n\n".join(parts)


def commit():
    def git(*arguments):
        return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True, text=True).stdout.strip()

    changed = git("status", "--porcelain", "--", "dmfpeer", "scripts")
    return (git("rev-parse", "--short", "HEAD") or "unknown") + (" with local changes" if changed else "")


def cpu():
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return f"{os.cpu_count()} cores of {model[1].strip() if model else platform.machine()}"


def write(block, region):
    """The page is read under the lock, so that what another run wrote meanwhile is kept."""
    lock = os.open(block.page.parent, os.O_RDONLY)  # the folder, since the page itself is replaced
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)
        text = block.page.read_text()
        for found in BLOCK.finditer(text):
            if found["arguments"] == block.arguments:
                start, end = found.span("region")
                with replacing(block.page) as file:
                    file.write(f"{text[:start]}\n{region}\n\n{text[end:]}".encode())
                return True
        return False
    finally:
        os.close(lock)


def refresh(block, data):
    """Returns what went wrong, if anything did."""
    folder = f"{data.resolve()}/" if data else DATA
    arguments = [word.replace(DATA, folder) for word in shlex.split(block.arguments)]
    # The stamp names this checkout, so its code must be what runs, whichever is installed.
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    measured, began, lines = commit(), time.monotonic(), []
    with subprocess.Popen(
        [sys.executable, BENCH, *arguments],
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PYTHONPATH": path},
    ) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line.replace(folder, DATA))
    if process.returncode not in (0, CHECK_FAILED) or not lines:
        return f"exit status {process.returncode}; its figures were left as they were"
    stamp = (
        f"*Measured at commit {measured} on {cpu()}, with Python {platform.python_version()}. "
        f"The run took {math.ceil((time.monotonic() - began) / 60)} min, "
        f"and ended at a load average of {os.getloadavg()[1]:.1f}.*"
    )
    if not write(block, f"{as_markdown(''.join(lines))}\n\n{stamp}"):
        return f"{block.page.name} no longer has this block"
    return "a check failed; its figures were written" if process.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help=f"the folder that {DATA} stands for")
    parser.add_argument(
        "--only", default="", metavar="TEXT", help="the block with these arguments, or all that contain them"
    )
    parser.add_argument("--list", action="store_true", help="list the blocks, and run nothing")
    args = parser.parse_args()
    chosen = choose(blocks(PAGES), args.only)
    if not chosen:
        parser.error(f"no block has {args.only!r} in its command; --list shows them all")
    if args.list:
        for block in chosen:
            print(f"{block.page.name:<14}{block.note:<18}{block.arguments}")
        return 0
    for name in re.findall(rf"{DATA}(\S+)", " ".join(block.arguments for block in chosen)):
        if not (args.data and (args.data / name).is_file()):
            parser.error(f"{DATA}{name} is needed: give the folder that holds it with --data")
    problems = []
    for block in chosen:
        print(f"== {block.page.name}: {block.arguments} ({block.note})", flush=True)
        if problem := refresh(block, args.data):
            problems.append(f"{block.arguments}: {problem}")
    return "\n".join(problems) or 0
