"""Run tests on every instruction set, whatever this CPU has.

    python -m tests.native.emulated [--sanitize] tests/layers -k depthwise

The other arguments go to pytest. The build compiles the kernels of the sets below with their own descriptors, but with
the plain C operations of native/simd/portable.h. So it checks their tiles, layouts and plans, and not their headers.
"""

import os
import platform
import shutil
import sys
from pathlib import Path

from bytemill import _native
from tests.programs import find_program

from .builds import build, run

EMULATED = ["avxvnni", "avx512", "avx512vnni", "neoni8mm", *(["avx2"] if platform.machine() != "x86_64" else [])]
CHECKS = "-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"


def installed(name, *options, **variables):
    """The variables under which Python imports a build with these Meson options, in place of the editable one."""
    places = "-Dpython.platlibdir=/site", "-Dpython.purelibdir=/site", "-Dpython.bytecompile=-1"
    folder = build(name, f"-Demulate={','.join(EMULATED)}", *places, *options, **variables)
    shutil.rmtree(folder / "site", ignore_errors=True)  # or a module that has been deleted would still be imported
    run("meson", "install", "-C", folder, "--destdir", folder)
    return {"PYTHONPATH": str(folder / "site"), "MESONPY_EDITABLE_SKIP": str(Path(_native.__file__).parent)}


def emulated():
    return installed("emulated", "-Dc_args=-DBM_QUICK_BUILD")


def sanitized():
    """The same under AddressSanitizer and UndefinedBehaviorSanitizer."""
    gcc = find_program("gcc")
    # -Og compiles in half the time of -O1, and the tests then take only a little longer.
    flags = f"-Dc_args={CHECKS} -DBM_QUICK_BUILD -Og -g1 -fno-sanitize-address-use-after-scope"
    # C++ libraries in the same process need their runtime loaded before the sanitizer looks for it.
    runtimes = [run(gcc, f"-print-file-name={name}").strip() for name in ("libasan.so", "libstdc++.so.6")]
    return installed("sanitized", flags, f"-Dc_link_args={CHECKS}", CC=gcc) | {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=2",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }


if __name__ == "__main__":
    variables = sanitized() if "--sanitize" in sys.argv else emulated()
    arguments = [word for word in sys.argv[1:] if word != "--sanitize"]
    # A sanitizer writes its report straight to the file descriptor, which pytest must leave alone.
    os.execve(sys.executable, [sys.executable, "-m", "pytest", "--capture=sys", *arguments], os.environ | variables)
