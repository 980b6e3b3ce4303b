import bz2
import gzip
import json
import lzma
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from dmfpeer.errors import InputError
from dmfpeer.fit import logs
from dmfpeer.fit.folders import log_files
from dmfpeer.fit.logs import LogReader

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
        for path in log_files(paths)[0]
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


def test_rotated_logs_are_read_and_every_other_file_is_named(commands, tmp_path):
    folder = tmp_path / "logs"
    (folder / "_temporary").mkdir(parents=True)
    packers = {"log": bytes, "log.1": bytes, "log.2.gz": gzip.compress, "log-20240501.bz2": bz2.compress}
    packers |= {"csv.2024-05-01T12.xz": lzma.compress, "3.log": bytes}
    for at, (ending, pack) in enumerate(packers.items()):
        (folder / f"rtt.{ending}").write_bytes(pack(f"client,site,rtt_ms\nc{at},s,5\n".encode()))
    others = [saved(folder, CLEAN, name) for name in (".rtt.log", "rtt.log.bak", "rtt.log.4.zst")]
    others += [saved(folder, "", "new.log"), folder / "_temporary"]
    report = commands.fit(folder)
    assert report["edges"] == len(report["files"]) == len(packers)
    assert set(report["skipped_files"]) == set(map(str, others))
    text = commands.text(folder).stdout
    assert all(path.name in text for path in folder.iterdir())
    assert "source = client, destination = site, value = rtt_ms; in ms" in text


SIGNED = [("a", "b", -1), ("a", "c", 0), ("b", "a", 5e9), ("b", "c", -3), ("c", "a", 2), ("c", "b", 0)]
FORMS = ["edges.csv", "grid.csv", "grid.md", "a.parquet", "a.npz", "maps.json", "rows.json", "records.json"]


def signed(tmp_path, form, label):
    """The edges `SIGNED` in one of `FORMS`, with the values under `label`."""
    path, names = tmp_path / form, list("abc")
    frame = pl.DataFrame(SIGNED, schema={"src": str, "dst": str, label: float}, orient="row")
    maps = {name: {b: value for a, b, value in SIGNED if a == name} for name in names}
    rows = [[maps[a].get(b, 0) for b in names] for a in names]
    grid = [
        ",".join(map(str, row)) for row in [[label, *names], *zip(names, *np.transpose(rows), strict=True)]
    ]
    texts = {
        "edges.csv": frame.write_csv(),
        "grid.csv": "\n".join(grid),
        "grid.md": "\n".join([grid[0], "--,--,--,--", *grid[1:]]).replace(",", "|"),
        "maps.json": json.dumps({label: maps}),
        "rows.json": json.dumps({"names": names, label: rows}),
        "records.json": frame.write_json(),
    }
    if form == "a.parquet":
        frame.write_parquet(path)
    elif form == "a.npz":
        np.savez(path, names=names, **{label: rows})
    else:
        path.write_text(texts[form])
    return path


@pytest.mark.parametrize("form", FORMS)
def test_zero_negative_and_large_values_are_edges_in_every_format(commands, tmp_path, form):
    path = signed(tmp_path, form, "value")
    assert edges_in(path) == SIGNED
    counts = [
        commands.fit(path, "--directed", "--scale", scale, "--epochs", 1) for scale in ("linear", "log")
    ]
    assert [(report["edges"], report["skipped"]) for report in counts] == [(6, 0), (2, 4)]


@pytest.mark.parametrize("form", FORMS)
def test_units_are_never_mixed_in_any_format(tmp_path, form):
    in_ms, in_us = saved(tmp_path, CLEAN), signed(tmp_path, form, "rtt_us")
    with pytest.raises(InputError, match=f"{form} is in us and an earlier file in ms .*log.csv"):
        edges_in(in_ms, in_us)
    with pytest.raises(InputError, match=f"log.csv is in ms and an earlier file in us .*{form}"):
        edges_in(in_us, in_ms)
    bare = saved(tmp_path, CLEAN.replace("_ms", ""), "bare.csv")
    for files in ((bare, in_us), (in_us, bare)):
        with pytest.raises(InputError, match="no stated unit"):
            edges_in(*files)
    assert edges_in(bare, in_ms) == edges_in(in_ms, in_ms)


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_column_of_units_must_agree(tmp_path, form):
    frame = pl.DataFrame({"src": "a", "dst": ["b", "c"], "rtt": [1, 900], "unit": ["ms", "us"]})
    getattr(frame, f"write_{form}")(tmp_path / f"log.{form}")
    with pytest.raises(InputError, match="a value is in us and others in ms"):
        edges_in(tmp_path / f"log.{form}")


def test_json_records_keep_their_repeats_and_weights(tmp_path):
    records = [{"src": "a", "dst": "b", "rtt": 1, "weight": 3}, {"src": "a", "dst": "b", "rtt": 9}]
    (chunk,) = LogReader(None).read(saved(tmp_path, json.dumps(records), "log.json"))
    assert (chunk.values.tolist(), chunk.weights.tolist()) == ([1, 9], [3, 1])


def test_four_columns_without_a_header_must_be_named(commands, tmp_path):
    path = saved(tmp_path, "".join(f"u{i} s{i % 3} {i % 5} 0.{i + 1}\n" for i in range(9)), "log.txt")
    with pytest.raises(InputError, match=r"4 columns and no header.*--columns"):
        commands.fit(path)
    (origin,) = commands.fit(path, "--columns", "1,2,4")["files"]
    assert origin["columns"] == {"source": "column 1", "destination": "column 2", "value": "column 4"}


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("folder", "ends"),
    [
        ("destination=007", {"source": "a"}),
        ("year=2024/dst=00%37/more", {"src": "a"}),
        ("source=a/destination=007", {}),
    ],
)
def test_partition_folders_are_columns(tmp_path, form, folder, ends):
    path = tmp_path / folder / f"part-0.{form}"
    path.parent.mkdir(parents=True)
    getattr(pl.DataFrame({**ends, "hour": [3, 4], "rtt": [1.5, 2.5]}), f"write_{form}")(path)
    assert edges_in(tmp_path) == edges_in(path) == [("a", "007", 1.5), ("a", "007", 2.5)]


@pytest.mark.parametrize("resolution", ["ns", "us", "ms"])
@pytest.mark.parametrize(("label", "unit", "value"), [("rtt", "ms", 1250), ("rtt_s", "s", 1.25)])
def test_durations_are_read_in_the_unit_of_their_label_or_ms(tmp_path, resolution, label, unit, value):
    took = pl.Series([timedelta(seconds=1.25), None], dtype=pl.Duration(resolution))
    pl.DataFrame({"src": "a", "dst": "b", label: took}).write_parquet(tmp_path / "a.parquet")
    reader = LogReader(None)
    (chunk,) = reader.read(tmp_path / "a.parquet")
    assert (reader.unit, chunk.values[0], np.isnan(chunk.values[1])) == (unit, value, True)


def test_parquet_of_one_row_repeated_without_end_is_refused(tmp_path):
    rows = pl.select(src=pl.repeat(1, 5_000_000, dtype=pl.Int8), dst=2, rtt=None)
    rows.write_parquet(tmp_path / "a.parquet", row_group_size=len(rows))
    with pytest.raises(InputError, match="unpacks to over 100 times"):
        edges_in(tmp_path / "a.parquet")


def test_short_rows_are_not_padded_to_a_wide_header(tmp_path, monkeypatch):
    monkeypatch.delattr(pl, "read_csv")
    assert edges_in(saved(tmp_path, CLEAN.replace("_ms", "_ms" + ",x" * 20_000))) == EDGES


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
