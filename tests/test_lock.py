"""requirements.lock is current, and pip can install it anywhere."""

import subprocess
import sys
import tomllib
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
# A line that names an index or a folder is no requirement, and fails to parse.
PINS = [Requirement(line) for line in (ROOT / "requirements.lock").read_text().splitlines() if line[:1] not in "#"]


def test_it_was_made_from_the_present_requirements():
    done = subprocess.run([sys.executable, ROOT / ".ci/dependencies", "check"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_each_line_names_one_public_release():
    assert len(PINS) > 100
    loose = [pin for pin in PINS if [each.operator for each in pin.specifier] != ["=="] or "+" in str(pin.specifier)]
    assert loose == []


def test_each_installed_release_allows_every_python_that_it_is_locked_for():
    """uv ignores the upper bound on a package's Python version, but pip holds to it."""
    classifiers = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["classifiers"]
    pythons = [line.rpartition(" ")[2] for line in classifiers if "Python :: 3." in line]
    installed = {canonicalize_name(each["Name"]): each for each in (found.metadata for found in distributions())}
    refused = [
        f"{pin.name} does not allow Python {python}: give it a marker in pyproject.toml"
        for pin in PINS
        if (metadata := installed.get(pin.name)) and metadata["Version"] in pin.specifier
        for python in pythons
        if not pin.marker or pin.marker.evaluate({"python_version": python, "python_full_version": f"{python}.9"})
        if f"{python}.9" not in SpecifierSet(metadata.get("Requires-Python", ""))
    ]
    assert pythons and refused == []
