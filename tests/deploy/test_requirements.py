"""The versions that scripts/check-platforms installs."""

import subprocess
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def floors(*extras):
    lines = subprocess.check_output([sys.executable, ROOT / "scripts/requirements", "--floors", *extras])
    return {pin.name: pin.specifier for pin in map(Requirement, lines.decode().splitlines())}


def test_every_dependency_has_a_floor_that_the_platform_check_installs():
    extras = {name: wanted for name, wanted in PROJECT["optional-dependencies"].items() if name != "dev"}
    declared = [Requirement(one) for wanted in (PROJECT["dependencies"], *extras.values()) for one in wanted]
    pins = floors("cluster", "plot")
    assert set(pins) == {requirement.name for requirement in declared} - {"dmfpeer"}
    for name, (pin,) in pins.items():
        bounds = [requirement.specifier for requirement in declared if requirement.name == name]
        assert pin.operator == "=="
        assert all(pin.version in bound for bound in bounds)
        assert any(f">={pin.version}" in str(bound).split(",") for bound in bounds)
