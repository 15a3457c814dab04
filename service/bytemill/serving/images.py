"""A request to an image model: what it is refused for, and which output holds its classes."""

from collections.abc import Sequence

from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.inputs.image_settings import IMAGE_INPUT
from bytemill.runtime import Cost, Model
from bytemill.runtime.image_model import ImageModel, Part, cost_of
from bytemill.runtime.text_model import TextModel
from bytemill.serving.scheduling.batching import Tensors
from bytemill.serving.settings import Settings

# All their headers are read before the request's cost is known.
MAX_IMAGES = 1024


def checked_parts(model: ImageModel, feeds: Tensors, settings: Settings) -> Sequence[Part]:
    """Read each image's header, and hold the whole request to the limits. It is too slow for the event loop."""
    if (files := feeds.get(IMAGE_INPUT)) is not None and files.dtype.hasobject and files.size > MAX_IMAGES:
        raise LimitExceeded(
            f"the request has {files.size} images, and one may have {MAX_IMAGES}; send several requests"
        )
    parts = model.parts(feeds, settings.max_image_pixels)
    settings.check_cost(cost_of(parts))
    return parts


def check_outputs_fit(parts: Sequence[Part], results: Sequence[Tensors], settings: Settings) -> int:
    """The bytes of a request's outputs, going by the parts that have run. Joining them takes as much again."""
    size = sum(tensor.nbytes for result in results for tensor in result.values()) * len(parts) // len(results)
    settings.check_cost(Cost(2 * size, 0))
    return size


def class_output(name: str, model: ImageModel) -> str:
    """The output that scores the classes of a whole image. Of several, the first that has labels."""
    labelled = model.labels.by_output(model.outputs) if model.labels else {}
    fitting = [
        output
        for output, dtype, shape in model.outputs
        if dtype.kind == "f"
        and set(shape[2:]) <= {1}
        and output != "embedding"
        and (not labelled or output in labelled)
    ]
    if not fitting or model.inputs[1:] or (not labelled and model.outputs[1:]):
        raise InvalidArgument(
            f"this route needs a classifier, with one input and one score for each class, and model {name!r} is not "
            f"one; send the image to /v2/models/{name}/infer"
        )
    return fitting[0]


def image_refused(name: str, model: Model) -> InvalidArgument:
    """The error for a photo that is sent to a model which takes none."""
    if isinstance(model, TextModel):
        return InvalidArgument(f"the body is an image file, and model {name!r} takes text, in a JSON body")
    return InvalidArgument(
        f"the body is an image file, and model {name!r} takes tensors; to send it photos, convert it with "
        "`bytemill convert --preprocess`"
    )
