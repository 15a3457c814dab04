"""The peer of the photo benchmark: FastAPI, Pillow and ONNX Runtime, put together as one would by hand.

MODEL in the environment names a float32 ONNX file. The routes run on the event loop, which on one core is faster than
a pool of threads.
"""

import json
import os

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from ..peers.plain_pillow import centre, decoded, whole

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
session = onnxruntime.InferenceSession(os.environ["MODEL"], options, providers=["CPUExecutionProvider"])
labels = json.loads(session.get_modelmeta().custom_metadata_map.get("bytemill.labels", "{}")).get("names")
app = FastAPI()


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@app.get("/v2/health/ready")
async def ready() -> None:
    """The model was loaded before the server began to listen."""


@app.post("/models/resnet-50")
async def classify(request: Request) -> JSONResponse:
    scores = softmax(session.run(None, {"pixel_values": centre(decoded(await request.body()))})[0][0])
    return JSONResponse([{"label": labels[index], "score": float(scores[index])} for index in np.argsort(-scores)[:5]])


@app.post("/models/dinov2-small")
async def embed(request: Request) -> JSONResponse:
    return JSONResponse(
        session.run(["pooler_output"], {"pixel_values": centre(decoded(await request.body()))})[0].tolist()
    )


@app.post("/models/detr-resnet-50")
async def detect(request: Request) -> JSONResponse:
    photo = decoded(await request.body())
    (logits,), (boxes,) = session.run(None, {"pixel_values": whole(photo)})
    scores = softmax(logits)[:, :-1]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]) * (photo.size * 2)
    found = [
        {"label": labels[row.argmax()], "score": float(row.max()), "box": box.astype(int).tolist()}
        for row, box in zip(scores, corners, strict=True)
        if row.max() > 0.5
    ]
    return JSONResponse(sorted(found, key=lambda one: -one["score"]))
