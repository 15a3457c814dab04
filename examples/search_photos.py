"""Find the photos in a folder that best fit some words.

    bytemill serve photos=hf://google/siglip2-base-patch16-224     # in another terminal
    python examples/search_photos.py ~/Pictures "a cat on a sofa"

The model puts photos and texts into one space. Each photo's vector is kept in a file in the folder, so a later search
embeds only its words and any new photos. Delete that file if you change the model.
"""

import os
import sys
from pathlib import Path

import numpy as np

import bytemill

MODEL, INDEX, SHOWN = "photos", ".photo-vectors.npz", 5
SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".heic", ".avif", ".tif", ".tiff", ".gif", ".bmp"}


def index_of(client: bytemill.Client, folder: Path) -> dict[Path, np.ndarray]:
    stored = dict(np.load(folder / INDEX)) if (folder / INDEX).exists() else {}
    index, kept = {}, {}
    for path in sorted(path for path in folder.rglob("*") if path.suffix.lower() in SUFFIXES):
        key = f"{path.relative_to(folder)} {path.stat().st_mtime_ns}"
        try:
            index[path] = kept[key] = stored[key] if key in stored else np.float32(client.predict(MODEL, path)[0])
        except bytemill.Error as error:
            print(f"skipping {path}: {error}", file=sys.stderr)
    np.savez(folder / INDEX, **kept)
    return index


def main(folder: Path, words: str) -> None:
    with bytemill.Client(os.environ.get("BYTEMILL_URL", "http://127.0.0.1:8000")) as client:
        (query,) = client.embed(MODEL, words)
        cosines = {path: vector @ query for path, vector in index_of(client, folder).items()}  # both have length 1
    for path in sorted(cosines, key=cosines.get, reverse=True)[:SHOWN]:
        print(f"{cosines[path]:6.3f}  {path}")


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    try:
        main(Path(sys.argv[1]), " ".join(sys.argv[2:]))
    except (bytemill.Error, OSError) as error:
        sys.exit(f"error: {error}")
