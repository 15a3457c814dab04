"""Both ways of building say what to install when there is no C compiler."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def complaint(*command, path):
    done = subprocess.run(command, cwd=ROOT, env={"PATH": str(path)}, capture_output=True, text=True)
    assert done.returncode != 0
    return done.stdout + done.stderr


def test_make(tmp_path):
    assert "needs a C compiler" in complaint(shutil.which("make"), "setup", f"VENV={tmp_path}/venv", path=tmp_path)


def test_the_build_that_pip_runs(tmp_path):
    meson = sys.executable, "-m", "mesonbuild.mesonmain"
    assert "needs a C compiler" in complaint(*meson, "setup", tmp_path / "build", path=tmp_path)
