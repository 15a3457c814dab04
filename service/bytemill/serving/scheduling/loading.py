"""From a version's files to a model that may take traffic: complete files, a load, and a trial run.

Every way of publishing a model ends here, because no version serves until it has been loaded.
"""

import time

from bytemill.binding.machine import limit_threads
from bytemill.conversion.loading import Overrides, load_folder
from bytemill.conversion.recognition import recognize
from bytemill.conversion.report import Report
from bytemill.conversion.sources.folder import Folder
from bytemill.errors import Error, UnsupportedModel
from bytemill.graph.onnx.files import ModelFiles
from bytemill.inputs.made_up.tensors import guessed_shapes, sample_feeds
from bytemill.runtime import Cost, Model, PackedCache
from bytemill.runtime.loading import load_files
from bytemill.runtime.trial import TooCostly, try_out
from bytemill.serving.errors import ModelTooLarge, Unreadable
from bytemill.serving.repository.disk import is_machine_failure
from bytemill.serving.repository.version import Version
from bytemill.serving.settings import format_size
from bytemill.serving.telemetry import logs
from bytemill.tensors import Array
from bytemill.wire.datatypes import with_datatype_names


def load_version(version: Version, cache: PackedCache, request_limit: Cost, overrides: Overrides) -> Model:
    """Runs on a thread. A version that has been loaded before is not tried again."""
    try:
        model = _read(version, cache, overrides.precision)
        overrides.prompt(model)
        if version.signature is None:
            _try(version, model, request_limit)
    except (Error, OSError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(cause, OSError) and is_machine_failure(cause):
            raise Unreadable(f"the server cannot read its files: {cause.strerror}") from None
        if isinstance(error, UnsupportedModel) and not version.file.needs_conversion:  # there, int8 is a precision
            error.args = (with_datatype_names(str(error)),)
        raise
    return model


def _read(version: Version, cache: PackedCache, precision: str | None) -> Model:
    files = ModelFiles(version.file.path, external_data=not version.uploaded)
    if version.uploaded:
        # It moves when it is published.
        return load_files(files, cache, current_path=lambda: version.file.path, precision=precision)
    version.check_complete()
    began = time.monotonic()
    try:
        if version.file.needs_conversion:
            files.locations += recognize(Folder(version.file.path.parent)).files
            return _convert(version, cache, precision)
        return load_files(files, cache, precision=precision)
    finally:  # also after a failure, which is no verdict on a file that was changing
        version.add_weights(files.locations, time.monotonic() - began)
        version.check_unchanged()


def _convert(version: Version, cache: PackedCache, precision: str | None) -> Model:
    def log(report: Report) -> None:
        logs.info("converted", model=version.name, version=version.number, result="; ".join(report.lines()))

    return load_folder(version.file.path.parent, cache, precision=precision, in_child=True, converted=log)


def _try(version: Version, model: Model, limit: Cost) -> None:
    try:
        with limit_threads(1):  # the others are for requests
            version.warning = try_out(model, limit)
            version.sample_vector = None if version.warning else _sample_vector(model.towers[0], limit)
    except TooCostly as error:
        if error.cost.memory_bytes > limit.memory_bytes:
            flag = f"--max-request-memory is {format_size(limit.memory_bytes)}"
        else:
            flag = f"--max-request-work is {limit.work:.3g}"
        raise ModelTooLarge(f"model {version.name!r} can answer no request: {error}, but {flag}") from None
    if version.warning:
        logs.warning(
            "trial run inconclusive", model=version.name, version=version.number or None, reason=version.warning
        )


def _sample_vector(model: Model, limit: Cost) -> Array | None:
    """None for a model that does not embed texts or images."""
    if [spec.dtype.hasobject for spec in model.inputs] != [True] or model.outputs[0].name != "embedding":
        return None
    model, feeds = model.truncating(), sample_feeds(model.inputs, guessed_shapes(model.inputs, 1, 1))
    cost = model.cost(feeds)
    if cost.memory_bytes > limit.memory_bytes or cost.work > limit.work:
        return None
    return model.run(feeds)["embedding"].ravel()
