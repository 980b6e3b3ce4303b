"""Run one of the benchmarks: python scripts/bench NAME [ARGUMENTS]. Each has its own --help."""

import ast
import importlib
import os
import sys
from pathlib import Path

BENCHMARKS = [
    "accuracy", "fleets", "incidents", "decisions", "filter", "series", "scenarios", "fit", "interfaces",
    "ping", "faults", "alerts", "soak", "rivals", "routing", "pages",
]  # fmt: skip

if len(sys.argv) < 2 or sys.argv[1] not in BENCHMARKS:
    print(__doc__, end="\n\n")
    for name in BENCHMARKS:
        source = Path(__file__).with_name(f"{name}.py").read_text()
        print(f"  {name:<11}{ast.get_docstring(ast.parse(source)).splitlines()[0]}")
    sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # run times are for one core
name = sys.argv.pop(1)
sys.argv[0] = f"bench {name}"
sys.exit(importlib.import_module(name).main())
