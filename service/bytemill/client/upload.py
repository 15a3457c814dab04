"""An ONNX file as the body of an upload: self-contained, and sent in chunks that report progress."""

from collections.abc import Callable, Iterator
from pathlib import Path

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.onnx.files import ModelFiles

Progress = Callable[[int, int], None]
"""Called with the bytes sent so far and the total."""

CHUNK_BYTES = 1 << 20


def prepare_upload(path: Path, progress: Progress | None) -> tuple[int, Iterator[bytes]]:
    """The length and chunks of the model at `path`, with any external weights inlined."""
    content = _self_contained(path)

    def chunks() -> Iterator[bytes]:
        for start in range(0, len(content), CHUNK_BYTES):
            yield content[start : start + CHUNK_BYTES]
            if progress:
                progress(min(start + CHUNK_BYTES, len(content)), len(content))

    return len(content), chunks()


def _self_contained(path: Path) -> bytes:
    # Imported here: most clients never push, and onnx is slow to import.
    import onnx
    from google.protobuf.message import DecodeError, EncodeError

    from bytemill.graph.onnx.inlining import inline_weights

    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise InvalidArgument(f"{path} is not an ONNX model, or is cut short") from error
    if not model.HasField("graph"):
        raise InvalidArgument(f"{path} is not an ONNX model: it holds no graph")
    try:
        inline_weights(model, ModelFiles(path, external_data=True).read)
    except (UnsupportedModel, ValueError) as error:
        raise InvalidArgument(f"cannot inline the external weights of {path}: {error}") from error
    try:
        content: bytes = model.SerializeToString()
    except (EncodeError, ValueError) as error:
        raise InvalidArgument(
            f"{path} passes 2 GiB with its weights inlined, the limit of one ONNX file: "
            "copy it and its weight files into the repository folder instead"
        ) from error
    return content
