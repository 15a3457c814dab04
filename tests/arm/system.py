"""Bytemill for 64-bit Arm, on x86-64 Debian: its arm64 Python under qemu, with a cross-compiled package.

Everything goes into build/arm, and nothing is installed on the machine. `python -m tests.arm.system` builds it, and
then `QEMU_CPU=neoverse-n1 build/arm/python` runs it.
"""

import shutil
import sys

from tests.native.builds import ROOT, build, run
from tests.programs import find_program

FOLDER = ROOT / "build" / "arm"
DEBIAN, WHEELS, PACKAGE, PYTHON = (FOLDER / name for name in ("debian", "wheels", "site", "python"))
CPUS = {"neon": "cortex-a72", "neondot": "neoverse-n1", "neoni8mm": "max,sve=off,pauth=off"}  # by their best set

LAUNCHER = """#!/bin/sh
export PYTHONHOME={debian}/usr PYTHONPATH={package}:{wheels}:{root}
exec {qemu} -L {debian} -0 "$0" {debian}/usr/bin/python3 "$@"
"""

CROSS_FILE = """[binaries]
c = {compiler}
ar = 'aarch64-linux-gnu-ar'
strip = 'aarch64-linux-gnu-strip'
python = '{python}'

[built-in options]
c_args = ['-idirafter', '{debian}/usr/include']

[host_machine]
system = 'linux'
cpu_family = 'aarch64'
cpu = 'aarch64'
endian = 'little'
"""


def unpack_debian():
    """apt takes the machine's own sources, but keeps its lists and downloads here."""
    apt = FOLDER / "apt"
    for name in ("lists/partial", "archives/partial"):
        (apt / name).mkdir(parents=True, exist_ok=True)
    (apt / "status").touch()
    options = {"APT::Architecture": "arm64", "APT::Architectures": "arm64", "Acquire::Languages": "none"}
    options |= {"Dir::Cache": apt, "Dir::State::Lists": apt / "lists", "Dir::State::status": apt / "status"}
    command = find_program("apt-get"), "-qy", *(f"-o{name}={value}" for name, value in options.items())
    run(*command, "update")
    run(*command, "install", "--download-only", "--no-install-recommends", "python3", "libpython3-dev", "libstdc++6")
    for package in (apt / "archives").glob("*.deb"):
        run("dpkg-deb", "--extract", package, FOLDER / "unpacking")
    (FOLDER / "unpacking").rename(DEBIAN)


def install_wheels():
    requirements = [*run(sys.executable, ".ci/dependencies", "list").split(), "pytest"]
    version = (DEBIAN / "usr/bin/python3").resolve().name.removeprefix("python")
    platforms = (f"--platform=manylinux_2_{glibc}_aarch64" for glibc in range(17, 37))
    options = "--only-binary=:all:", "--python-version", version, "--platform=manylinux2014_aarch64", *platforms
    shutil.rmtree(WHEELS, ignore_errors=True)
    run(sys.executable, "-m", "pip", "install", "-c", "requirements.lock", "-t", WHEELS, *options, *requirements)


def build_system():
    """Does only what is out of date. A compiler's warning fails it."""
    if not DEBIAN.exists():
        unpack_debian()
    lock, installed = (ROOT / "requirements.lock").read_text(), WHEELS / "requirements.lock"
    if not installed.exists() or installed.read_text() != lock:
        install_wheels()
        installed.write_text(lock)
    places = {"debian": DEBIAN, "wheels": WHEELS, "package": PACKAGE, "python": PYTHON, "root": ROOT}
    PYTHON.write_text(LAUNCHER.format(qemu=find_program("qemu-aarch64"), **places))
    PYTHON.chmod(0o755)
    compiler = [*filter(None, [shutil.which("ccache")]), str(find_program("aarch64-linux-gnu-gcc"))]
    (FOLDER / "cross.ini").write_text(CROSS_FILE.format(compiler=compiler, **places))
    options = "-Dwerror=true", "-Dpython.platlibdir=/site", "-Dpython.purelibdir=/site", "-Dpython.bytecompile=-1"
    folder = build("arm/meson", "--cross-file", FOLDER / "cross.ini", *options)
    shutil.rmtree(PACKAGE, ignore_errors=True)
    run("meson", "install", "-C", folder, "--destdir", FOLDER)
    run(sys.executable, "-m", "compileall", "-q", PACKAGE)  # several times faster than under qemu


if __name__ == "__main__":
    build_system()
