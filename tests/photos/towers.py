"""The tiny models with two towers, and what they are asked."""

from pathlib import Path

from tests.text.texts import PLAIN

TOWERS = Path(__file__).parent / "tiny_towers"
NAMES = ("clip", "siglip", "siglip2")
TEXTS = [
    *PLAIN[:3],
    *("A Photo of a CAT!", "it's  12 o'clock,\tisn't it?", " - café, 猫 and 🐈 ", "", "?!"),
    *("a cat<|endoftext|> and a dog", "word " * 200),
]
LABELS = ["a cat", "the old hill", "Bread, sliced"]
