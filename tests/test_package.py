import subprocess
import sys

import bytemill


def test_every_public_name_exists():
    assert [name for name in bytemill.__all__ if not hasattr(bytemill, name)] == []


def test_import_loads_neither_the_server_nor_onnx():
    program = "import bytemill, sys; print(sorted({'fastapi', 'onnx'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
