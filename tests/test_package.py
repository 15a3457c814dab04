import subprocess
import sys
from pathlib import Path

import bytemill


def test_every_public_name_exists():
    assert [name for name in bytemill.__all__ if not hasattr(bytemill, name)] == []


def test_the_graph_reaches_the_native_library_only_through_the_binding():
    """import-linter cannot see an extension module."""
    sources = (Path(bytemill.__file__).parent / "graph").rglob("*.py")
    importers = [path.name for path in sources if "bytemill._native" in path.read_text()]
    assert not importers, "use planner() and code() from binding/names.py"


def test_import_loads_neither_the_server_nor_onnx():
    program = "import bytemill, sys; print(sorted({'fastapi', 'onnx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
