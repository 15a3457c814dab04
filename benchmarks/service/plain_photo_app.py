"""The peer of the photo benchmark: FastAPI, Pillow and ONNX Runtime, put together as one would by hand.

MODEL in the environment names ResNet-50's ONNX file. A photo is prepared as that model's processor says.
"""

import io
import os

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request
from PIL import Image, ImageOps

EDGE, CROP = 256, 224
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406], np.float32), np.array([0.229, 0.224, 0.225], np.float32)

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
session = onnxruntime.InferenceSession(os.environ["MODEL"], options, providers=["CPUExecutionProvider"])
app = FastAPI()


@app.get("/v2/health/ready")
async def ready() -> None:
    """The model was loaded before the server began to listen."""


@app.post("/v2/models/{name}/classify")
async def classify(request: Request) -> dict[str, list[list[dict[str, float]]]]:
    """It runs on the event loop, which on one core is faster than a pool of threads."""
    photo = ImageOps.exif_transpose(Image.open(io.BytesIO(await request.body()))).convert("RGB")
    width, height = (EDGE * side // min(photo.size) for side in photo.size)
    left, top = (width - CROP) // 2, (height - CROP) // 2
    photo = photo.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + CROP, top + CROP))
    pixels = ((np.asarray(photo, np.float32) / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)[None]
    (logits,) = session.run(None, {"pixel_values": pixels})[0]
    weights = np.exp(logits - logits.max())
    scores = weights / weights.sum()
    return {"results": [[{"index": int(index), "score": float(scores[index])} for index in np.argsort(-scores)[:5]]]}
