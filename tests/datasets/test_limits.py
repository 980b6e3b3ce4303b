"""Small files that would take minutes or gigabytes are refused before they are parsed."""

import bz2
import gzip
import json
import lzma
import tracemalloc
import zipfile

import numpy as np
import pytest

from dmfpeer.datasets import files, maps, pairs
from dmfpeer.datasets.read import read_matrix
from dmfpeer.errors import InputError


def refusal(path):
    """The message, which must come within 30 MB."""
    tracemalloc.start()
    try:
        with pytest.raises(InputError) as raised:
            read_matrix(path)
        assert tracemalloc.get_traced_memory()[1] < 30_000_000
    finally:
        tracemalloc.stop()
    return str(raised.value)


@pytest.mark.parametrize(("ending", "packer"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
@pytest.mark.parametrize(("form", "row"), [("csv", b"a,b,\n"), ("csv", b"\n"), ("json", b"{},")])
def test_a_file_that_unpacks_to_far_more_is_refused(tmp_path, monkeypatch, ending, packer, form, row):
    monkeypatch.setattr(files, "SMALL_BYTES", 100_000)
    path = tmp_path / f"m.{form}.{ending}"
    path.write_bytes(packer.compress(row * 100_000) * 1000)
    assert "unpacks to over 100 times" in refusal(path)


def test_unmeasured_rows_count_toward_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "MAX_VALUES", 100)
    (tmp_path / "m.csv").write_text("a,b,1\n" + "a,b,\n" * 100)
    assert "over 100 values" in refusal(tmp_path / "m.csv")


def test_json_of_countless_empty_lists_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(maps, "MAX_CONTAINERS", 1000)
    (tmp_path / "m.json").write_text("[" + "[]," * 1_000_000 + "[]]")
    assert "over 1,000 objects and lists" in refusal(tmp_path / "m.json")


def test_records_with_ever_new_keys_are_refused(tmp_path):
    records = [{"src": "a", "dst": "b", "rtt": 1, f"key{at}": 0} for at in range(2000)]
    (tmp_path / "m.json").write_text(json.dumps(records))
    assert "over 1,000 different keys" in refusal(tmp_path / "m.json")


def test_an_endless_array_header_is_not_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "m.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        file.writestr("rtt_ms.npy", b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + bytes(40_000_000))
    assert "not a NumPy file" in refusal(tmp_path / "m.npz")


def test_an_archive_that_unpacks_without_a_bound_is_refused(tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "m.npz", "w", zipfile.ZIP_BZIP2) as file,
        file.open("a.npy", "w") as member,
    ):
        np.save(member, np.ones((2, 2)))
    assert "not a NumPy file" in refusal(tmp_path / "m.npz")
