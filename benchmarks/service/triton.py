"""NVIDIA's Triton server, from the nvidia-pytriton wheel.

The wheel has only the Python backend, so models run there in ONNX Runtime. That costs more for each request than the
ONNX backend of Triton's container does, which matters most on tiny models.
"""

import shutil
import sysconfig
from contextlib import AbstractContextManager
from pathlib import Path

import bytemill
from bytemill.tensors import TensorSpec

from .servers import Server, running

CONFIG = """
backend: "python"
instance_group {{ kind: KIND_CPU }}
input {{ {input} }}
output {{ {output} }}
parameters {{ key: "file" value {{ string_value: "{file}" }} }}
parameters {{ key: "threads" value {{ string_value: "{threads}" }} }}
"""


def describe(spec: TensorSpec) -> str:
    return f'name: "{spec.name}" data_type: TYPE_FP32 dims: {list(spec.shape)}'


def mirror_repository(source: Path, target: Path, threads: int) -> None:
    for file in source.glob("*/1/model.onnx"):
        version, model = target / file.parent.relative_to(source), bytemill.load(file)
        version.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("triton_model.py"), version / "model.py")
        specs = {"input": describe(model.inputs[0]), "output": describe(model.outputs[0])}
        (version.parent / "config.pbtxt").write_text(CONFIG.format(file=file, threads=threads, **specs))


def triton_server(
    site: Path, folder: Path, threads: int, grpc_port: int | None = None
) -> AbstractContextManager[Server]:
    """Serve the same files as `bytemill_server(folder)`. `site` is where pip put the wheel and ONNX Runtime."""
    site = site.resolve()
    shipped, backends, repository = site / "pytriton" / "tritonserver", folder / "backends", folder / "triton"
    mirror_repository(folder / "models", repository, threads)
    # The wheel has a stub for each Python, none of them in place, and its programs are not executable.
    shutil.copytree(shipped / "backends", backends)
    (stub,) = (shipped / "python_backend_stubs" / sysconfig.get_python_version()).glob("triton_python_backend_stub")
    program = shipped / "bin" / "tritonserver"
    for file in (program, Path(shutil.copy(stub, backends / "python"))):
        file.chmod(0o755)

    flags = [f"--model-repository={repository}", f"--backend-directory={backends}", "--http-address=127.0.0.1"]
    libraries = f"{site / 'nvidia_pytriton.libs'}:{sysconfig.get_config_var('LIBDIR')}"
    flags += ["--grpc-address=127.0.0.1", f"--grpc-port={grpc_port}"] if grpc_port else ["--allow-grpc=false"]
    command = [program, *flags, "--allow-metrics=false"]
    return running(command, "--http-port", {"LD_LIBRARY_PATH": libraries, "TRITON_SITE": str(site)})
