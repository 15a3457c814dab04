"""The README's examples with published models, run as written."""

from huggingface_hub import constants

from tests.published.image_models import photo
from tests.test_manual import follow_page


def test_text_and_a_photo(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)  # the reader has a cache folder of their own
    photo("chelsea").save(tmp_path / "cat.jpg")
    follow_page("README.md", tmp_path, downloads=True)
