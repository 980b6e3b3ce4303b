"""The benchmarks on real daemons still run. Their figures are not checked here."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.testbed.support import needs_namespaces

BENCH = Path(__file__).parents[2] / "scripts" / "bench"


def run(*arguments):
    return subprocess.run([sys.executable, BENCH, *arguments], capture_output=True, text=True)


def test_the_long_benchmarks_load():
    for script in ("faults", "alerts", "soak"):
        assert "--peers" in run(script, "--help").stdout


def test_the_accuracy_benchmark_takes_another_tuning():
    usual, other = (
        run("accuracy", "scale", "world:24", "--ticks=42", *more) for more in ([], ["--set=step=0.2"])
    )
    assert usual.returncode == other.returncode == 0, other.stderr
    assert usual.stdout.splitlines()[2] != other.stdout.splitlines()[2]


def test_a_missing_rival_is_named_before_anything_starts():
    done = run("rivals", "--systems", "consul", "--consul", "/nowhere/consul")
    assert done.returncode == 2
    assert "/nowhere/consul is not installed" in done.stderr


@needs_namespaces
@pytest.mark.skipif(not (shutil.which("serf") and shutil.which("nft")), reason="needs serf and nftables")
def test_the_side_by_side_run_counts_each_systems_bytes():
    done = run("rivals", "--peers=6", "--duration=8", "--kills=0", "--systems", "dmfpeer", "serf-lan")
    assert done.returncode == 0, done.stderr
    assert re.search(r"sent, median / most( \| [\d,]+ B/s / [1-9][\d,]* B/s){2}", done.stdout), done.stdout
