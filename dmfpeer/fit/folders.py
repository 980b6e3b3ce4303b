"""Finds the logs in folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from dmfpeer.datasets.files import open_text, reading, suffix_of
from dmfpeer.errors import InputError

PARQUET_SUFFIXES = (".parquet", ".pq")
LOG_SUFFIXES = (".csv", ".tsv", ".txt", ".log", *PARQUET_SUFFIXES)


def log_files(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The files to read, where a folder stands for the logs in and below it, and all else that it holds."""
    logs: list[Path] = []
    skipped: list[Path] = []
    for path in paths:
        found, others = _search(path) if os.path.isdir(path) else ([path], [])
        if not found:
            raise InputError(f"{path} holds no {', '.join(LOG_SUFFIXES)} file; name the files themselves")
        logs += found
        skipped += others
    return logs, skipped


def _search(folder: Path) -> tuple[list[Path], list[Path]]:
    logs: list[Path] = []
    skipped: list[Path] = []
    with reading(folder):
        for path in sorted(folder.iterdir()):
            # Spark's own files begin with these, such as `_SUCCESS` and `_temporary/`.
            hidden = path.name.startswith((".", "_")) and "=" not in path.name
            if not hidden and path.is_dir() and not path.is_symlink():
                found, others = _search(path)
                logs += found
                skipped += others
            else:
                (logs if not hidden and _is_log(path) else skipped).append(path)
    return logs, skipped


def _is_log(path: Path) -> bool:
    if not path.is_file() or suffix_of(path) not in LOG_SUFFIXES:
        return False
    if suffix_of(path) in PARQUET_SUFFIXES:
        return True
    # Rotation leaves empty logs behind.
    with open_text(path) as stream:
        return bool(stream.read(1))
