"""Every conversion: recognize the source, build a draft, narrow it, and check what that changed."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from bytemill.binding import machine
from bytemill.conversion.building.draft import Draft
from bytemill.conversion.building.exported_image import draft_of_image_export
from bytemill.conversion.building.exported_text import draft_of_export
from bytemill.conversion.building.image_draft import ImageDraft
from bytemill.conversion.building.onnx_file import Chunks
from bytemill.conversion.building.onnx_source import draft_of_file
from bytemill.conversion.building.static_draft import StaticDraft
from bytemill.conversion.building.text_draft import TextDraft
from bytemill.conversion.building.two_tower_draft import TwoTowerDraft
from bytemill.conversion.check.agreement import checked
from bytemill.conversion.options import Options
from bytemill.conversion.progress import Progress
from bytemill.conversion.recognition import ImageFolder, TwoTowerFolder, recognize
from bytemill.conversion.report import Report
from bytemill.conversion.sources.exports import ExportedImageFolder
from bytemill.conversion.sources.folder import Folder
from bytemill.conversion.text_folders import as_embedder, as_splade
from bytemill.errors import InvalidArgument
from bytemill.precisions import check_can_narrow


@machine.standard_floats()
def convert_path(source: Path, options: Options, progress: Progress) -> tuple[Chunks, Report]:
    """The bytes of the converted file, and what to say about it."""
    draft = _draft(source, options, progress)
    precision = options.precision or draft.default_precision
    check_can_narrow(draft.precision, precision)
    if precision == "int8" != draft.precision and draft.needs_calibration:
        _check_can_calibrate(options)
        draft = draft.for_calibration()
    chunks = draft.write(precision)
    report = Report(draft.kind, precision, sum(map(len, chunks)), None, draft.notes, draft.max_tokens)
    for tower in draft.towers if precision != draft.precision else ():
        chunks, report = checked(tower, chunks, report)
    return chunks, report


def _draft(source: Path, options: Options, progress: Progress) -> Draft:
    if not source.is_dir():
        return draft_of_file(source, options, progress)
    if isinstance(model := recognize(Folder(source)), TwoTowerFolder):
        return TwoTowerDraft(model, options, progress)
    if isinstance(model, ImageFolder | ExportedImageFolder):
        options.refuse(
            ("max_tokens", "pooling", "prompt", "default_prompt"), "for text models, and this model takes images"
        )
        if isinstance(model, ExportedImageFolder):
            return draft_of_image_export(model, options, progress)
        options.refuse(("boxes",), "for detectors, and this model is none")
        return ImageDraft(model, options, progress)
    options.refuse(("preprocess", "full_decoding", "boxes"), "for image models, and this model takes text")
    if model.modules.static:
        return StaticDraft(model, options, progress)
    if options.pooling == "splade":
        model, options = as_splade(model), replace(options, pooling=None)
    elif options.pooling:
        model = as_embedder(model)
    return TextDraft(model, options, progress) if model.encoder else draft_of_export(model, options, progress)


def _check_can_calibrate(options: Options) -> None:
    """Say all that is missing at once."""
    needs = []
    if options.samples is None:
        needs.append("--samples, a folder with a hundred or so typical photos, .npy or .npz files")
    if find_spec("onnxruntime") is None:
        needs.append("ONNX Runtime's quantizer: pip install '.[quantize]' in Bytemill's clone")
    if needs:
        raise InvalidArgument(f"int8 for this model is calibrated, which needs {'; and '.join(needs)}")
