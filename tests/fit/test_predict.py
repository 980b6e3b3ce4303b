import csv
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

from dmfpeer.errors import InputError
from dmfpeer.fit import model

VERSION_1 = Path(__file__).with_name("version-1.model")


@pytest.fixture
def fitted(commands):
    """Clients c0 to c19 and sites s0 to s9, with the RTT 10 + 2 c + 30 |c % 10 - s| ms."""
    shutil.copy(VERSION_1, commands.model)
    return commands


def rows(result):
    return list(csv.reader(result.stdout.splitlines()))


def test_a_model_of_version_1_still_predicts(fitted):
    assert fitted.values([("c3", "s7"), ("c12", "s0")]) == pytest.approx([136, 94], rel=0.05)
    assert np.load(VERSION_1, allow_pickle=False)["sources"].shape == (20, 9)


@pytest.mark.parametrize("header", [None, "source,destination", "From,To", "customer,edge"])
@pytest.mark.parametrize("first", [("c1", "s2"), ("client-9", "site-9"), ("new", "NA")])
def test_a_row_comes_out_for_each_row_in_order(fitted, tmp_path, header, first):
    pairs = [first, ("c5", "s1"), ("c0", "s0"), ("c5", "s1")]
    out = rows(fitted.predict(fitted.write(tmp_path / "pairs.csv", pairs, header)))
    assert [tuple(row[:2]) for row in out] == [("source", "destination"), *pairs]
    assert out[0][2] == "predicted"


@pytest.mark.parametrize(
    "text", ["src,dst,\nc1,s2,\nclient,site,\n", "c1,s2,x\nclient,site,y\n", "c1,s2\nclient,site\n"]
)
def test_no_pair_is_taken_for_a_header(fitted, tmp_path, text):
    (tmp_path / "pairs.csv").write_text(text)
    assert [row[0] for row in rows(fitted.predict(tmp_path / "pairs.csv"))] == ["source", "c1", "client"]


def test_no_pairs_give_the_header_alone(fitted, tmp_path):
    assert len(rows(fitted.predict(fitted.write(tmp_path / "pairs.csv", [], "src,dst")))) == 1


def test_an_unseen_id_gets_the_average_and_is_reported(fitted, tmp_path):
    result = fitted.predict(fitted.write(tmp_path / "pairs.csv", [("c1", "s0"), ("=new()", "s0")], None))
    assert "unseen ids: 1 (such as '=new()'), in 1 of the rows" in result.stderr
    name, _, value = rows(result)[2]
    assert name == "'=new()"
    typical = np.mean(np.sqrt(fitted.values([(f"c{c}", "s0") for c in range(20)]))) ** 2
    assert float(value) == pytest.approx(typical, rel=0.01)


def test_nearest_agrees_with_the_pairs(fitted):
    out = rows(fitted.predict("--nearest", 3))[1:]
    assert len(out) == 60
    mine = [row for row in out if row[0] == "c14"]
    assert mine[0][1] == "s4"
    every = fitted.values([("c14", f"s{s}") for s in range(10)])
    assert [float(row[2]) for row in mine] == pytest.approx(np.sort(every)[:3], rel=1e-4)
    assert len(rows(fitted.predict("--nearest", 99, "--source", "c1"))) == 11


def test_a_host_is_not_its_own_nearest(commands, tmp_path, world):
    np.save(tmp_path / "world.npy", world[:30, :30])
    commands.fit(tmp_path / "world.npy", "--epochs", 20)
    out = rows(commands.predict("--nearest", 30))[1:]
    assert len(out) == 30 * 29
    assert all(row[0] != row[1] for row in out)


def test_the_files_columns_and_unit_are_named(fitted, tmp_path):
    said = fitted.predict(fitted.write(tmp_path / "pairs.csv", [("s0", "c1")], "to,from")).stderr
    assert "pairs.csv: an edge list with source = from, destination = to; " in said
    assert "rtt.model predicts in " in said


@pytest.mark.parametrize(("packing", "rows"), [(zipfile.ZIP_DEFLATED, 20), (zipfile.ZIP_STORED, 10**13)])
def test_a_model_that_could_outgrow_its_file_is_refused(fitted, packing, rows):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(fitted.model, "w", packing) as new:
        shape = f"({rows}, 9), }}".encode().ljust(30)
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"(20, 9), }".ljust(30), shape))
    with pytest.raises(InputError, match="is damaged"):
        fitted.predict("--nearest", 1)


def test_a_damaged_or_newer_model_is_refused(fitted, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(model, "VERSION", 0)
        with pytest.raises(InputError, match="newer release"):
            fitted.predict("--nearest", 1)
    fitted.model.write_bytes(VERSION_1.read_bytes()[:-200])
    with pytest.raises(InputError, match="is damaged"):
        fitted.predict("--nearest", 1)
