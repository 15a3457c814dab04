"""Further builds of the C code. They stay in build/, so a second run compiles only what changed."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
HERE = Path(__file__).parent


def run(*command, **variables):
    """Return what the command printed. If it fails, so does the test, showing that."""
    __tracebackhide__ = True
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, f"{' '.join(words)}\n{done.stdout[-12000:]}"
    return done.stdout


def build(name, *options, **variables):
    """Compile with these Meson options, and return the build folder."""
    folder = ROOT / "build" / name
    run("meson", "setup", "--reconfigure", folder, *options, **variables)
    run("meson", "compile", "-C", folder)
    return folder


def compile_stress_test(compiler, program, *flags, caller="thread_pool_stress.c"):
    """The thread pool, with one of this folder's programs as its caller."""
    sources = [
        HERE / caller,
        *(ROOT / "native/runtime/threads").glob("*.c"),
        "native/base/float_mode.c",
    ]
    run(
        compiler,
        "-O1",
        "-g",
        "-D_GNU_SOURCE",
        "-Inative",
        "-Inative/include",
        *flags,
        *sources,
        "-pthread",
        "-o",
        program,
    )
    return program
