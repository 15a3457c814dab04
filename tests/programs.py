"""Programs from the operating system that some tests need. `.ci/packages` lists their Debian packages."""

import os
import shutil

import pytest


def find_program(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{name} is not installed: see .ci/packages")
