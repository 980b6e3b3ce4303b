"""`scripts/bench pages` rewrites the figures in docs/benchmarks, and nothing else."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "scripts" / "bench" / "pages.py"
BENCHMARK = """
import sys
print("ran", *sys.argv[1:])
print("| a |\\n| --- |\\n| 1 |")
sys.exit({"crash": 1, "late": 3}.get(sys.argv[1], 0))
"""
COMMANDS = ("one", "one DATA/set.npz", "crash", "late")


@pytest.fixture
def pages():
    spec = importlib.util.spec_from_file_location("pages", SOURCE)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def page(pages, tmp_path):
    pages.PAGES, pages.BENCH = tmp_path, tmp_path / "bench.py"
    pages.BENCH.write_text(BENCHMARK)
    block = "Prose.\n\n```sh\npython scripts/bench {}    # 1 minute\n```\n\n"
    block += "<!-- figures -->\n\nold\n\n<!-- end of figures -->\n\n"
    path = tmp_path / "page.md"
    path.write_text("".join(map(block.format, COMMANDS)))
    return path


@pytest.fixture
def run(pages, page, monkeypatch):
    """Gives the command's complaint, and each block's region."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["pages", *arguments])
        return pages.main(), [found["region"].strip() for found in pages.BLOCK.finditer(page.read_text())]

    return run


def test_only_the_chosen_block_gets_its_output_and_a_stamp(run, page):
    complaint, (first, *others) = run("--only", "one")
    assert not complaint
    assert first.startswith("```text\nran one\n```\n\n| a |\n| --- |\n| 1 |\n\n*Measured at commit ")
    assert others == ["old"] * 3
    assert page.read_text().count("Prose.") == 4


def test_the_data_folder_is_checked_first_and_stays_off_the_page(run, tmp_path):
    with pytest.raises(SystemExit):
        run()
    assert run("--list") == (0, ["old"] * 4)
    (tmp_path / "set.npz").touch()
    assert "ran one DATA/set.npz" in run("--only", "set.npz", "--data", str(tmp_path))[1][1]


def test_a_crash_keeps_the_old_figures_and_a_failed_check_does_not(run):
    complaint, regions = run("--only", "a")
    assert "crash: exit status 1" in complaint
    assert "late: a check failed" in complaint
    assert regions[2] == "old"
    assert "ran late" in regions[3]


def test_writes_at_the_same_time_lose_nothing(pages, page, run):
    with ThreadPoolExecutor(len(COMMANDS)) as pool:
        assert all(pool.map(pages.write, pages.blocks(page.parent), COMMANDS))
    assert run("--list")[1] == list(COMMANDS)


def test_every_region_of_the_manual_has_a_command_of_its_own(pages):
    regions = sum(page.read_text().count("<!-- figures -->") for page in pages.PAGES.glob("*.md"))
    assert len({block.arguments for block in pages.blocks(pages.PAGES)}) == regions > 0
