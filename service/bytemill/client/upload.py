"""An ONNX file as the body of an upload: self-contained, and sent in chunks that report progress."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.onnx.files import Chunks, ModelFiles

Progress = Callable[[int, int], None]
"""Called with the bytes sent so far and the total."""

CHUNK_BYTES = 1 << 20


def prepare_upload(path: Path, progress: Progress | None) -> tuple[int, Iterator[bytes]]:
    """The length and chunks of the model at `path`, with any external weights inlined."""
    content = _self_contained(path)
    size = sum(map(len, content))

    def chunks() -> Iterator[bytes]:
        sent = 0
        for piece in (
            part[start : start + CHUNK_BYTES] for part in content for start in range(0, len(part), CHUNK_BYTES)
        ):
            yield bytes(piece)
            if progress:
                progress(sent := sent + len(piece), size)

    return size, chunks()


def _self_contained(path: Path) -> Chunks:
    """A file that has no external weights goes as it is."""
    # Imported here: most clients never push, and onnx is slow to import.
    from bytemill.graph.onnx.framing import chunks_of, parse
    from bytemill.graph.onnx.inlining import external_fields, tensors_in, with_weights

    files = ModelFiles(path, external_data=True)
    with path.open("rb") as file:
        blocks: Chunks = list(iter(partial(file.read, CHUNK_BYTES), b""))
    try:
        model, lifted, _ = parse(blocks)
    except UnsupportedModel as error:
        raise InvalidArgument(f"{path} is not an ONNX model, or is cut short") from error
    if not model.HasField("graph"):
        raise InvalidArgument(f"{path} is not an ONNX model: it holds no graph")
    if all(fields["location"] in lifted for fields in map(external_fields, tensors_in(model)) if fields):
        return blocks
    try:
        return chunks_of(with_weights(blocks, files.read))
    except (UnsupportedModel, ValueError) as error:
        raise InvalidArgument(f"cannot inline the external weights of {path}: {error}") from error
