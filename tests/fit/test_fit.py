import errno
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

from dmfpeer.errors import DmfpeerError, InputError
from dmfpeer.fit import archive, blocks, checkpoint, training
from dmfpeer.fit.checkpoint import Checkpoint

QUICK = ("--lambda", 2, "--epochs", 60)


def test_each_rung_of_the_ladder_helps_and_the_test_error_is_honest(commands, log, client_edges):
    report = commands.fit(log)
    mean, biases, factors = (rung["median_relative_error"] for rung in report["ladder"].values())
    assert mean > biases > 3 * factors
    assert (report["sources"], report["destinations"], report["symmetric"]) == (300, 100, False)
    assert report["test_edges"] == pytest.approx(1500, rel=0.1)
    assert report["validation_loss"] == min(each["validation_loss"] for each in report["grid"])
    assert 0.6 * factors < commands.error(client_edges[1]) < 1.1 * factors
    assert [path.name for path in sorted(log.parent.iterdir())] == ["log.csv", "pairs.csv", "rtt.model"]


@pytest.mark.parametrize("scale", ["sqrt", "log"])
def test_neither_the_unit_nor_spikes_matter(commands, tmp_path, log, client_edges, scale):
    known, unknown = client_edges
    commands.fit(log, "--scale", scale, *QUICK)
    clean = commands.error(unknown)
    spiked = [(a, b, rtt * 1e3 * (30 if at % 30 == 0 else 1)) for at, (a, b, rtt) in enumerate(known)]
    commands.fit(commands.write(tmp_path / "us.csv", spiked), "--scale", scale, *QUICK)
    assert commands.error([(a, b, rtt * 1e3) for a, b, rtt in unknown]) < 1.25 * clean


def test_hogwild_recovers_a_low_rank_matrix_from_a_sorted_log(commands, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_SINGLE_CELL_EDGES", 0)
    monkeypatch.setattr(blocks, "MIN_CELL_EDGES", 1000)
    monkeypatch.setattr(blocks, "SEGMENT_EDGES", 7000)
    monkeypatch.setattr(blocks, "MAX_SCORED_EDGES", 2000)
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(400, 5)) @ rng.normal(size=(5, 400))
    known = rng.random(truth.shape) < 0.25
    edges = [(i, j, truth[i, j] + 0.1 * rng.normal()) for i, j in np.argwhere(known)]
    report = commands.fit(commands.write(tmp_path / "log.csv", edges), "--scale", "linear", "--threads", 3)
    assert (report["edges"], report["symmetric"]) == (len(edges), False)
    assert np.std(commands.values(np.argwhere(~known)) - truth[~known]) < 0.08


def test_one_direction_of_a_mesh_stands_for_both(commands, tmp_path, world):
    pairs = np.transpose(np.triu_indices(200, 1))
    chosen = np.random.default_rng(0).random(len(pairs)) < 0.3
    log = commands.write(tmp_path / "log.csv", [(i, j, world[i, j]) for i, j in pairs[chosen]])
    unknown = [(j, i, world[i, j]) for i, j in pairs[~chosen]]
    assert commands.fit(log, *QUICK)["symmetric"]
    pooled = commands.error(unknown)
    there, back, same = commands.values([(3, 7), (7, 3), (7, 7)])
    assert (there, same) == (back, 0)
    commands.fit(log, "--directed", *QUICK)
    assert pooled < commands.error(unknown) / 1.5


def test_directions_that_differ_are_kept_apart(commands, tmp_path, world):
    edges = [(i, j, world[i, j] + 60 * (i % 2)) for i in range(60) for j in range(60) if i != j]
    edges = [(i, j, rtt + i) for i, j, rtt in edges]
    assert not commands.fit(commands.write(tmp_path / "log.csv", edges), *QUICK)["symmetric"]


def test_repeats_of_a_pair_cannot_leak_into_the_test_edges(commands, tmp_path):
    noise = np.random.default_rng(0).uniform(10, 100, (30, 30))
    edges = [(f"a{i}", f"b{j}", noise[i, j]) for i, j in np.ndindex(30, 30)] * 10
    report = commands.fit(commands.write(tmp_path / "log.csv", edges), *QUICK)
    assert report["test"]["median_relative_error"] > 0.2


def test_the_saved_model_has_learned_from_held_out_edges(commands, tmp_path, client_edges):
    # Of these clients with one edge each, a fifth are held out entirely.
    loners = [(f"far-{at}", "site-300", 900.0) for at in range(50)]
    commands.fit(commands.write(tmp_path / "log.csv", client_edges[0] + loners), "--scale", "linear", *QUICK)
    assert commands.values([edge[:2] for edge in loners]).min() > 600


def test_weights_decide_between_conflicting_edges(commands, tmp_path):
    pairs = [(f"a{i}", f"b{j}") for i, j in np.ndindex(20, 20)]
    edges = [(*pair, value, weight) for pair in pairs for value, weight in ((10, 9), (20, ""), (500, 0))]
    report = commands.fit(
        commands.write(tmp_path / "log.csv", edges, "src,dst,rtt,weight"), "--scale", "linear"
    )
    assert report["skipped"] == 400
    assert commands.values(pairs).mean() == pytest.approx(11, abs=0.2)


def test_a_grid_tries_every_setting(commands, log):
    report = commands.fit(log, "--rank", "1,12", "--lambda", 1, "--lambda", 1e5, "--epochs", 60)
    assert len(report["grid"]) == 4
    assert (report["rank"], report["lambda"]) == (12, 1)


def test_a_wild_step_is_caught_and_cut(commands, log, client_edges):
    assert commands.fit(log, "--step", 1e5, "--lambda", 2)["restarts"] > 0
    assert commands.error(client_edges[1]) < 0.1


def test_a_diverged_fit_leaves_the_old_model(commands, log, monkeypatch):
    commands.fit(log, *QUICK)
    before = commands.model.read_bytes()
    monkeypatch.setattr(training, "MAX_RESTARTS", 0)
    with pytest.raises(DmfpeerError, match="diverged"):
        commands.fit(log, "--step", 1e6, *QUICK)
    assert commands.model.read_bytes() == before


@pytest.mark.parametrize("rounds", [3, 24])
def test_an_interrupted_run_resumes_to_the_same_model(commands, log, client_edges, monkeypatch, rounds):
    pairs = [edge[:2] for edge in client_edges[1][:100]]
    commands.fit(log, *QUICK)
    expected = commands.values(pairs)
    commands.model.unlink()
    save = Checkpoint.save_if_due

    def save_then_die(self, progress, *arguments):
        save(self, progress, *arguments)
        if progress.rounds == rounds:
            raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "MIN_INTERVAL_S", 0)
        patch.setattr(checkpoint, "TIME_RATIO", 0)
        patch.setattr(Checkpoint, "save_if_due", save_then_die)
        with pytest.raises(MemoryError):
            commands.fit(log, *QUICK)
    saved = commands.model.with_name("rtt.model.checkpoint")
    left = saved.read_bytes()
    assert commands.fit(log, *QUICK)["resumed"]
    assert commands.values(pairs).tolist() == expected.tolist()
    saved.write_bytes(left)
    commands.write(log, client_edges[1])
    assert not commands.fit(log, *QUICK)["resumed"]


@pytest.mark.parametrize("edges", [[("a", "b", 12.5)], [(f"a{i}", f"b{i % 7}", 12.5) for i in range(300)]])
def test_a_single_or_constant_value_is_predicted(commands, tmp_path, edges):
    assert "saved" in commands.text(commands.write(tmp_path / "log.csv", edges)).stdout
    assert commands.values([edges[0][:2]]) == pytest.approx(12.5)


def test_a_log_is_never_overwritten(commands, log):
    commands.model = log
    with pytest.raises(InputError, match="is not a model"):
        commands.fit(log)


@pytest.mark.parametrize("file", ["rtt.model", "rtt.model.checkpoint"])
def test_a_failed_write_leaves_the_earlier_model_or_checkpoint(commands, log, monkeypatch, file):
    commands.fit(log, "--epochs", 1)
    path = commands.model.with_name(file)
    if path == commands.model:
        monkeypatch.setattr(Checkpoint, "save_if_due", lambda *_: None)
    else:
        with archive.create(path, checkpoint.KIND, checkpoint.VERSION, {"run": "another"}):
            pass
    before = {each: each.read_bytes() for each in log.parent.iterdir()}

    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(archive, "write_array", no_room)
    with pytest.raises(DmfpeerError, match=f"{file}: No space left"):
        commands.fit(log, "--epochs", 2)
    assert {each: each.read_bytes() for each in log.parent.iterdir()} == before


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-user on x86-64"
)
@pytest.mark.parametrize(("cpu", "cure"), [("kvm64", "the CPU type 'host'"), ("Nehalem", "needs; run: pip")])
def test_a_cpu_without_avx2_is_told_the_cure(commands, log, cpu, cure):
    command = "qemu-x86_64", "-cpu", cpu, sys.executable, "-m", "dmfpeer", "fit", log, "--out", commands.model
    done = subprocess.run(command, capture_output=True, text=True)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, cure in line, "polars[rtcompat]" in line) == (1, True, True)


def test_the_daemon_and_help_need_no_extra():
    code = (
        "import sys, dmfpeer.cli.fit, dmfpeer.daemon.service; print({'numba', 'polars'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
