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
    "grid with an index": ",site,a,b,c\n0,a,0,12.5,30\n1,b,13.5,0,\n2,c,31,8,0\n",
    "grid with an old index": "Unnamed: 0,site,a,b,c\n4,a,0,12.5,30\n7,b,13.5,0,\n9,c,31,8,0\n",
    "grid with an index for row names": ",a,b,c\n0,0,12.5,30\n1,13.5,0,\n2,31,8,0\n",
    "grid with the name of its rows below the header": GRID.replace(",a,b,c\n", "to,a,b,c\nfrom,,,\n"),
    "edges with an index": ",src,dst,rtt\n"
    + "".join(f"{at},{row}\n" for at, row in enumerate(EDGES.split())),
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
        "  site a b c\n0 a 0 12.5 30\n1 b 13.5 0 \N{EM DASH}\n2 c 31 8 0\n",
        "0,1,2\n" + EDGES,
        ",0,1,2\n0,0,12.5,30\n1,13.5,0,\n2,31,8,0\n",
        ",7,9,4\n7,0,12.5,30\n9,13.5,0,\n4,31,8,0\n",
        ",NA,EU,AS\nNA,0,12.5,30\nEU,13.5,0,\nAS,31,8,0\n",
        "client,server,ping\nclient,0,12.5,30\nserver,13.5,0,\nping,31,8,0\n",
    ],
)
def test_spaces_and_misleading_names(read, text):
    assert_allclose(read(text).rtt_ms, [TRUTH])


@pytest.mark.parametrize(
    "text",
    [
        "7,9,4\n" + BARE,
        "7 9 4\n7 0 12.5 30\n9 13.5 0 NA\n4 31 8 0\n",
        "host,7,9,4\n7,,12.5,30\n9,13.5,,\n4,31,8,\n",
        ",4,9,7\n7,30,12.5,0\n9,,0,13.5\n4,0,8,31\n",
        "probe,4,9,7\n7,30,12.5,0\n9,,0,13.5\n4,0,8,31\n",
        ",probe,7,9,4\n0,7,0,12.5,30\n1,9,13.5,0,\n2,4,31,8,0\n",
        "| | 7 | 9 | 4 |\n|--|--|--|--|\n| 7 | | 12.5 | 30 |\n| 9 | 13.5 | | |\n| 4 | 31 | 8 | |\n",
    ],
)
def test_numbered_hosts_keep_their_numbers(read, text):
    matrix = read(text)
    assert matrix.names == ("7", "9", "4")
    assert_allclose(matrix.rtt_ms, [TRUTH])


def test_an_index_is_no_host_although_the_diagonal_is_filled(read):
    assert read(",a,b,c,d\n0,1,5,6,7\n1,5,1,8,9\n2,6,8,1,4\n3,7,9,4,1\n").names == ("a", "b", "c", "d")


def test_numbered_hosts_may_have_an_rtt_to_themselves(read):
    matrix = read("5,6,11,40\n1,14,52,33\n14,2,47,29\n52,47,1,64\n33,29,64,1\n")
    assert (matrix.names, matrix.rtt_ms[0, 0].tolist()) == (("5", "6", "11", "40"), [0, 14, 52, 33])


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("From,a,b,x\na,,1,2\nb,3,,4\ny,5,6,7\n", "ab1 ax2 ba3 bx4 ya5 yb6 yx7"),
        ("From,a,b\na,,1\nb,2,\nc,3,4\nd,5,6\n", "ab1 ba2 ca3 cb4 da5 db6"),
        ("From,a,b,c,d\nb,1,,2,3\n", "ba1 bc2 bd3"),
        ("From,a,b,c,\nb,1,,2,\nd,3,4,5,\n", "ba1 bc2 da3 db4 dc5"),
        (",x,y\na,1,2\nb,3,4\nc,5,6\n", "ax1 ay2 bx3 by4 cx5 cy6"),
        ("rtt_ms,x,y\na,1,2\nb,3,4\n", "ax1 ay2 bx3 by4"),
        ("client,x,y,z\na,1,2,3\nb,4,5,\n", "ax1 ay2 az3 bx4 by5"),
        ("x y z\na 1 2 3\nb 4 5 6\n", "ax1 ay2 az3 bx4 by5 bz6"),
        (",7,8,9\n5,1,2,3\n6,4,5,6\n", "571 582 593 674 685 696"),
        (",x,y\n5,1,2\n6,3,4\n7,5,6\n", "5x1 5y2 6x3 6y4 7x5 7y6"),
        (",7,8,9\na,1,2,3\nb,4,5,6\n", "a71 a82 a93 b74 b85 b96"),
    ],
)
def test_rows_and_columns_may_name_different_hosts(read, text, pairs):
    """Each of `pairs` is a source, a destination and the RTT."""
    matrix = read(text)
    names, (rtt_ms,) = matrix.names, matrix.rtt_ms
    assert (
        sorted(f"{names[i]}{names[j]}{rtt_ms[i, j]:g}" for i, j in np.argwhere(rtt_ms > 0)) == pairs.split()
    )


def test_a_host_on_one_side_only_is_reported(read):
    assert "'d' only as a row, 'c' only as a column" in str(read(GRID.replace("\nc", "\nd")).origin)


@pytest.mark.parametrize(
    "text",
    [
        "| RTT | a | b | c |\n| --- | ---: | :-: | --- |\n| a | | 12.5 | 30 |\n| b | 13.5 | | |\n|c|31|8||\n",
        "# May\n\nAs of 3 May, 2024:\n\n||**a**|**b**|**c**|\n|-|-|-|-|\n|**a**|-|12.5|30|\n"
        "|__b__|13.5|-|-|\n|[c](#c)|31|`8`|-|\n\nMeasured 1 time, at noon.\n",
        "from | to | rtt\n--- | --- | ---\n" + EDGES.replace(",", " | "),
        "|    | site | a | b | c |\n|---:|:--|--:|--:|--:|\n| 0 | a | 0 | 12.5 | 30 |\n"
        "| 1 | b | 13.5 | 0 | nan |\n| 2 | c | 31 | 8 | 0 |\n",
    ],
)
def test_markdown_tables(read, text):
    matrix = read(text, "m.md")
    assert matrix.names == NAMES
    assert_allclose(matrix.rtt_ms, [TRUTH])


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
        ("source,destination,min,avg,max\na,b,1,25,99\n", {}, "ms"),
        ("source,destination,max_us,mean_us,min_us\na,b,99000,25000,1\n", {}, "us"),
        ("src,dst,rtt_us_p50\na,b,25000\n", {}, "us"),
        ("src,dst,value,unit\na,b,0.025,seconds\n", {}, "s"),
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
        (",3,7,8\n3,,14,52\n7,14,,47\n8,52,47,\n", "line 1: these could be hosts or RTTs"),
        ("probe,anchor,hour,rtt,sent\na,7,0,12,3\nb,8,0,14,3\n", "cannot tell the destination"),
        ("src;dst;rtt_us\na;b;190.000\na;c;850\n", "line 2: '190.000' could be"),
        (GRID.replace("\n", ",note\n"), "line 2: 'note' is not a number"),
        pytest.param("1 2 3 4 5\n" * 6000, "more rows than columns.*--columns", id="five columns"),
        ("src,dst,rtt\na,b,12,5\n", "line 2: 4 cells where 3"),
        (EDGES + "Total,,95\n", "line 6: a host name is empty"),
        (EDGES + "a\x1b[0m,b,3\n", "line 6: .* control character"),
        (GRID.replace("31,8,0", "31"), "line 4: 1 values in a matrix of 3 columns"),
        (GRID + "Total,44.5,20.5,30\n", "'Total' looks like a summary"),
        (",a,b,Average\na,0,4,4\nb,6,0,6\n", "'Average' looks like a summary"),
        (",a,b,All\na,,4,4\nb,6,,6\nAll,6,4,5\n", "'All' looks like a summary"),
        (GRID + "a,0,1,2\n", "'a' 2 times"),
        ("here,there,took\na,7,12\nb,8,14\n", "a matrix or an edge list"),
        ("u0 s0 0 0.5\nu0 s1 1 0.6\n", "4 columns and no header.*--columns"),
        ("src,dst,rtt,unit\na,b,1,ms\na,c,900,us\n", "line 3: a value is in us and others in ms"),
        ("src,dst,rtt_ms\n,,us\na,b,1\n", "line 2: 'us' contradicts the header"),
        ("||a|b|\n|--|--|--|\n|a||1|\n\n||c|d|\n|--|--|--|\n|c||1|\n", "line 6: a second table"),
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
