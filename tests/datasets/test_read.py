import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from dmfpeer.datasets.pairs import MAX_HOSTS
from dmfpeer.datasets.read import read_matrix
from dmfpeer.errors import InputError

NAN = np.nan
TRUTH = np.array([[0, 12.5, 30], [13.5, 0, NAN], [31, 8, 0]])
NAMES = ("a", "b", "c")
EDGES = "a,b,12.5\na,c,30\nb,a,13.5\nc,a,31\nc,b,8\n"
GRID = ",a,b,c\na,0,12.5,30\nb,13.5,0,\nc,31,8,0\n"
BARE = "0,12.5,30\n13.5,0,-1\n31,8,0\n"
MAPS = {"a": {"b": 12.5, "c": 30}, "b": {"a": "13.5", "c": None}, "c": {"a": 31, "b": 8}}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="m.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_matrix(tmp_path / name, **options)

    return write_and_read


LAYOUTS = {
    "edges": EDGES,
    "edges with a header": "src,dst,rtt\n" + EDGES,
    "edges with an unknown header": "here,there,took\n" + EDGES,
    "edges with a comment as header": "# from,to,ms\n" + EDGES,
    "edges that start unmeasured": "a,b,NA\n" + EDGES,
    "grid": GRID,
    "grid with a corner": "source" + GRID,
    "grid with only a header": "a,b,c\n" + BARE,
    "grid with only row names": "a,0,12.5,30\nb,13.5,0,NA\nc,31,8,0\n",
    "grid without a corner": GRID[1:],
    "grid with columns in another order": ",c,b,a\na,30,12.5,\nb,0,,13.5\nc,,8,31\n",
    "bare grid": BARE,
}
SAVED = {
    "clean": lambda text: text,
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "blank rows": lambda text: text.replace("\n", "\n\n,,\n"),
    "title": lambda text: "Latency of 3 hosts, May\n\n" + text,
    "padded title": lambda text: "Latency,,\nExported,2024-05-01,\n" + text,
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "padding": lambda text: text.replace(",", " , "),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_however_saved_gives_the_same_matrix(read, layout, saved):
    matrix = read(SAVED[saved](LAYOUTS[layout]))
    assert_allclose(matrix.rtt_ms, [TRUTH])
    assert matrix.names == (("host-0", "host-1", "host-2") if layout == "bare grid" else NAMES)


@pytest.mark.parametrize(
    "text",
    [
        "Three hosts\n  0   12.5 30\n13.5\t0 NA\n31 8 0\n",
        "Three hosts\n0 12,5 30\n13,5 0 NA\n31 8 0\n",
        '"a a" b c\n"a a" 0 12.5 30\nb 13.5 0 NA\nc 31 8 0\n',
        ",0,1,2\n0,0,12.5,30\n1,13.5,0,\n2,31,8,0\n",
        ",7,9,4\n7,0,12.5,30\n9,13.5,0,\n4,31,8,0\n",
        ",NA,EU,AS\nNA,0,12.5,30\nEU,13.5,0,\nAS,31,8,0\n",
        "client,server,ping\nclient,0,12.5,30\nserver,13.5,0,\nping,31,8,0\n",
    ],
)
def test_spaces_and_misleading_names(read, text):
    assert_allclose(read(text).rtt_ms, [TRUTH])


def test_a_symmetric_grid_with_a_blank_diagonal_has_no_header(read):
    assert_allclose(read(",5,7\n5,,3\n7,3,\n").rtt_ms, [[[0, 5, 7], [5, 0, 3], [7, 3, 0]]])


def test_a_large_grid_that_is_mostly_unknown(read):
    names = [f"h{i}" for i in range(150)]
    rows = [[name] + [""] * 150 for name in names]
    rows[140][3] = "7.5"
    matrix = read("\n".join(",".join(row) for row in [["name", *names], *rows]))
    assert matrix.names == tuple(names)
    assert np.nansum(matrix.rtt_ms) == matrix.rtt_ms[0, 140, 2] == 7.5


def test_the_column_numbers_of_pandas_are_not_a_row(read):
    assert read("0,1,2,3\n0,5,6,7\n5,0,8,9\n6,8,0,4\n7,9,4,0\n").rtt_ms[0, 0].tolist() == [0, 5, 6, 7]


def test_three_edges_are_not_a_grid(read):
    assert read("0 1 5\n0 2 7\n1 2 3\n").rtt_ms[0, 1, 2] == 3


@pytest.mark.parametrize(
    "document",
    [
        MAPS,
        {"pings": MAPS},
        {"names": NAMES, "rtt_ms": [[0, 12.5, 30], [13.5, 0, None], [31, 8, 0]]},
        [{"from": a, "to": b, "rtt": rtt} for a, row in MAPS.items() for b, rtt in row.items()],
    ],
)
def test_json(read, document):
    matrix = read(json.dumps(document), "m.JSON")
    assert matrix.names == NAMES
    assert_allclose(matrix.rtt_ms, [TRUTH])


def test_numpy_files(tmp_path):
    np.save(tmp_path / "m.npy", TRUTH)
    np.savez(tmp_path / "m.npz", delay_s=np.stack([TRUTH, 2 * TRUTH]) / 1000, names=NAMES)
    assert_allclose(read_matrix(tmp_path / "m.npy").rtt_ms, [TRUTH])
    frames = read_matrix(tmp_path / "m.npz")
    assert (frames.names, frames.unit) == (NAMES, "s")
    assert_allclose(frames.rtt_ms, [TRUTH, 2 * TRUTH])


def test_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "m.npz", rtt_ms=TRUTH, names=np.array(NAMES, dtype=object))
    with pytest.raises(InputError, match="plain strings"):
        read_matrix(tmp_path / "m.npz")


def test_gzip(read):
    assert_allclose(read(gzip.compress(GRID.encode()), "m.csv.gz").rtt_ms, [TRUTH])
    with pytest.raises(InputError, match="cut short"):
        read(gzip.compress(GRID.encode())[:-9], "m.csv.gz")


def test_a_repeated_pair_takes_its_median_and_the_diagonal_is_ignored(read):
    matrix = read("a,b,1\na,b,90\na,b,0\na,b,3\nb,a,2\nb,a,4\na,a,5\n")
    assert_allclose(matrix.rtt_ms, [[[0, 3], [3, 0]]])


@pytest.mark.parametrize(
    ("text", "options", "unit"),
    [
        ("1 2 25000\n2 1 -1\n", {}, "us"),
        ("1 2 25\n2 1 -1\n", {}, "ms"),
        ("src,dst,RTT (µs)\na,b,25000\n", {}, "us"),
        ("src,dst,rtt\n,,s\na,b,0.025\n", {}, "s"),
        ("src,dst,rtt_ms\na,b,0.025\n", {"unit": "s"}, "s"),
        ("dst_tier,dst_region,src_tier,src_region,min_rtt,avg_rtt,max_rtt\nx,b,x,a,1,25,99\n", {}, "ms"),
        ("w,x,y,z\n25,b,9,a\n", {"columns": ("Z", "2", "w")}, "ms"),
    ],
)
def test_units_and_columns(read, text, options, unit):
    matrix = read(text, **options)
    assert matrix.unit == unit
    assert matrix.rtt_ms[0, 0, 1] == pytest.approx(25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("src,dst,rtt\n", "header but no rows"),
        (EDGES + "a,b,about 3\n", "line 6: 'about 3' is not a number"),
        (EDGES + 'a,b,"1,234"\n', "line 6: '1,234' could be a fraction or thousands"),
        ("a;b;12,5\na;c;1.234\n", "line 2: '1.234' could be"),
        ("src,dst,rtt\na,b,12,5\n", "line 2: 4 cells where 3"),
        (EDGES + "Total,,95\n", "line 6: a host name is empty"),
        (EDGES + "a\x1b[0m,b,3\n", "line 6: .* control character"),
        (GRID.replace("31,8,0", "31"), "line 4: 1 values in a matrix of 3 rows"),
        (GRID.replace("\nc", "\nd"), "line 4: the row 'd' has no column"),
        ("a,b,a\n" + BARE, "'a' 2 times"),
        ("w,x,y,z\na,b,1,2\n", "--columns"),
        ("src,dst,rtt_v4,rtt_v6\na,b,1,2\n", "cannot tell the value"),
        (BARE + "1,2,3\n", "not a square matrix"),
        ("c,b,a,\n30,12.5,0,a\n1,0,13.5,b\n0,8,31,c\n", "cannot tell the source"),
        ("a,b,1e12\n", "over an hour"),
        ("a,b,0\n", "no RTT above 0"),
        (EDGES.encode("utf-16"), "not UTF-8"),
        pytest.param("".join(f"a,h{i},1\n" for i in range(MAX_HOSTS)), "over 5,000 hosts", id="hosts"),
    ],
)
def test_what_is_wrong_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
