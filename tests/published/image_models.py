"""The published image models that are checked, and the photos, which come with scikit-image."""

from PIL import Image
from skimage import data

PUBLISHED = {"microsoft/resnet-50": "ConvNext", "google/vit-base-patch16-224": "ViT"}  # with their processors
EMBEDDERS = {"facebook/dinov2-small": "Bit"}
TWO_TOWERS = ("google/siglip-base-patch16-224", "google/siglip2-base-patch16-224")
WORDS = ("a cat", "a cup of coffee", "a rocket")  # the first two are for NAMED_PHOTOS

# The ImageNet classes that count as each photo's name.
NAMED_PHOTOS = {"chelsea": ("tabby, tabby cat", "tiger cat", "Egyptian cat"), "coffee": ("espresso", "cup")}
OTHER_PHOTOS = ("astronaut", "rocket", "hubble_deep_field", "camera", "coins", "immunohistochemistry", "grass", "brick")


def photo(name):
    return Image.fromarray(getattr(data, name)()).convert("RGB")
