import gzip

import numpy as np
import polars as pl
import pytest

from dmfpeer.errors import InputError
from dmfpeer.fit import logs
from dmfpeer.fit.logs import LogReader, log_files

EDGES = [(f"net {i % 40}", f"São-{i // 40}", i + 0.5) for i in range(300)]
CLEAN = "client,site,rtt_ms\n" + "".join(f"{a},{b},{value}\n" for a, b, value in EDGES)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(logs, "CHUNK_CHARACTERS", 1000)


def edges_in(*paths):
    reader = LogReader(None)
    names = reader.names.names
    return [
        (names[source], names[destination], value)
        for path in log_files(paths)
        for chunk in reader.read(path)
        for source, destination, value in zip(*chunk[:3], strict=True)
        if not np.isnan(value)
    ]


def saved(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


PLAIN = {
    "clean": CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title": "RTTs of May\n\n" + CLEAN,
    "gaps": CLEAN + "a,b,NA\na,b,\na,b,n/a\n",
    "padding": CLEAN.replace(",", " , "),
    "separate accents": CLEAN.replace("ã", "a\u0303", 99),
    "quotes": CLEAN.replace("\nnet", '\n"net').replace(",São", '",São'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
}
ODD = {
    "blank rows": CLEAN.replace("5\n", "5\n\n,,\n  \n"),
    "comments": CLEAN.replace("5\n", "5\n# a,b,3\n"),
    "padded quotes": CLEAN.replace(",São", ', "São')
    .replace("-0,", '-0",')
    .replace('"São-', "São-")
    .replace("São-0", '"São-0'),
    "notes of two lines": CLEAN.replace("ms\n", "ms,note\n").replace("5\n", '5,"one\ntwo"\n'),
}


@pytest.mark.parametrize("form", PLAIN)
def test_common_forms_give_the_same_edges_without_the_slow_path(tmp_path, monkeypatch, form):
    monkeypatch.delattr(LogReader, "_row_by_row")
    assert edges_in(saved(tmp_path, PLAIN[form])) == EDGES


@pytest.mark.parametrize("form", ODD)
def test_odd_forms_give_the_same_edges(tmp_path, form):
    assert edges_in(saved(tmp_path, ODD[form])) == EDGES


def test_aligned_columns(tmp_path):
    assert edges_in(saved(tmp_path, "  1   22 \t3.5\n 10    2  4 \n")) == [("1", "22", 3.5), ("10", "2", 4)]


def test_a_folder_of_mixed_files(tmp_path):
    frame = pl.DataFrame(EDGES, schema=["src", "dst", "rtt"], orient="row")
    frame[:100].select("rtt", "dst", "src").write_parquet(tmp_path / "a [1].parquet")
    (tmp_path / "b.tsv.gz").write_bytes(gzip.compress(frame[100:].write_csv(separator="\t").encode()))
    saved(tmp_path, "src,dst,rtt\n", "c.csv")
    saved(tmp_path, "", "_SUCCESS")
    assert edges_in(tmp_path) == EDGES


def test_numbered_ids_in_parquet_match_those_in_text(tmp_path):
    pl.DataFrame({"src": [7], "dst": [8], "rtt": [3]}).write_parquet(tmp_path / "a.parquet")
    assert edges_in(tmp_path / "a.parquet") == edges_in(saved(tmp_path, "7,8,3\n")) == [("7", "8", 3)]


def test_a_matrix_is_a_log_too(tmp_path):
    assert edges_in(saved(tmp_path, ",a,b\na,0,5\nb,6,0\n")) == [("a", "b", 5), ("b", "a", 6)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,b,fast", "'fast' is not a number"),
        ('a,b,"1,234"', "'1,234' could be a fraction or thousands"),
        ("a,b,12,5", "4 cells where 3"),
        ("a,b", "2 cells where 3"),
        ("Total,,95", "a host name is empty"),
        ("a\x1b,b,3", "the name .* holds a control character"),
        ("a,b,1e300", "a value is beyond"),
    ],
)
@pytest.mark.parametrize("after", ["", "\nc,d,5\n"])
def test_a_bad_row_deep_in_a_file_is_named(tmp_path, row, message, after):
    with pytest.raises(InputError, match=f"line 302: {message}"):
        edges_in(saved(tmp_path, CLEAN + row + after))


def test_other_faults_are_named(tmp_path):
    with pytest.raises(InputError, match="line 3: a weight"):
        edges_in(saved(tmp_path, "src,dst,rtt,weight\na,b,1,1\na,c,1,-2\n"))
    with pytest.raises(InputError, match="in us and an earlier file in ms"):
        edges_in(saved(tmp_path, CLEAN), saved(tmp_path, CLEAN.replace("_ms", "_us"), "b.csv"))
    with pytest.raises(InputError, match="as Parquet"):
        edges_in(saved(tmp_path, CLEAN, "log.parquet"))
