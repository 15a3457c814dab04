"""What some tests need and a machine may lack. `.ci/packages` lists the Debian packages of the programs."""

import os
import shutil
import sys

import pytest

needs_kserve = pytest.mark.skipif(sys.version_info >= (3, 14), reason="kserve does not support this Python")


def find_program(name):
    """The program's path. Without it the test is skipped, except in CI, where it fails."""
    if path := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return path
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    return give_up(f"{name} is not installed: see .ci/packages")
