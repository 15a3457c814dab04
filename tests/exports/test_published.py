"""Published models that answer by name through PyTorch's export, against transformers' pipelines. They are 210 MB."""

import pytest
import transformers as tf

from bytemill.conversion.loading import load_folder
from bytemill.conversion.sources.names import local_path
from bytemill.runtime import PackedCache
from tests.photos.files import saved
from tests.published.image_models import NAMED_PHOTOS, OTHER_PHOTOS, photo


def loaded(name, tmp_path):
    """As a server loads it, in its default precision."""
    model = load_folder(local_path(f"hf://{name}"), PackedCache(tmp_path), in_child=True)
    assert model.precision == "int16"
    return model


def test_timms_resnet_gives_timms_labels(tmp_path):
    model, theirs = loaded(name := "timm/resnet18.a1_in1k", tmp_path), tf.pipeline("image-classification", name)
    for image in map(photo, (*NAMED_PHOTOS, *OTHER_PHOTOS)):
        (wanted,) = theirs(image, top_k=1)
        assert model.predict(saved(image), top_k=1) == [wanted | {"score": pytest.approx(wanted["score"], abs=2e-3)}]


def test_detr_gives_transformers_boxes(tmp_path):
    model = loaded(name := "facebook/detr-resnet-50", tmp_path)
    theirs = tf.pipeline("object-detection", name, image_processor=tf.DetrImageProcessorPil.from_pretrained(name))
    for image in map(photo, ("coffee", "astronaut")):
        found, wanted = model.predict(saved(image)), sorted(theirs(image), key=lambda one: -one["score"])
        print(*found, sep="\n")
        assert found and found == [
            one | {"score": pytest.approx(one["score"], abs=5e-3), "box": pytest.approx(one["box"], abs=1)}
            for one in wanted
        ]
