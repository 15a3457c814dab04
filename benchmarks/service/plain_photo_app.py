"""The peer of the photo benchmark: FastAPI, Pillow and an ONNX engine, put together as one would by hand.

In the environment, ENGINE names the engine and MODEL a float32 ONNX file. The routes run on the event loop, which on
one core is faster than a pool of threads.
"""

import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from ..peers.onnx_engines import OPENVINO_DEFAULT, onnxruntime_session, openvino_request
from ..peers.plain_pillow import centre, decoded, whole

ENGINE, MODEL, THREADS = os.environ["ENGINE"], Path(os.environ["MODEL"]), int(os.environ["OMP_NUM_THREADS"])
metadata = {entry.key: entry.value for entry in onnx.load(MODEL).metadata_props}
labels = json.loads(metadata.get("bytemill.labels", "{}")).get("names")
app = FastAPI()


@cache
def loaded(shape: tuple[int, ...]) -> Any:
    """OpenVINO is fastest when it is compiled for one shape."""
    if ENGINE == "onnxruntime":
        return onnxruntime_session(MODEL, THREADS)
    feeds = {"pixel_values": np.zeros(shape, np.float32)}
    return openvino_request(MODEL, feeds, THREADS, in_float32=ENGINE != OPENVINO_DEFAULT)


def run(pixels: np.ndarray, *outputs: str) -> list[np.ndarray]:
    engine, feeds = loaded(pixels.shape), {"pixel_values": pixels}
    if ENGINE == "onnxruntime":
        return engine.run(outputs, feeds)
    results = engine.infer(feeds, share_outputs=True)
    return [results[name] for name in outputs]


def softmax(logits: np.ndarray) -> np.ndarray:
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@app.get("/v2/health/ready")
async def ready() -> None:
    """The first request loads the model, and is not timed."""


@app.post("/models/resnet-50")
async def classify(request: Request) -> JSONResponse:
    scores = softmax(run(centre(decoded(await request.body())), "logits")[0][0])
    return JSONResponse([{"label": labels[index], "score": float(scores[index])} for index in np.argsort(-scores)[:5]])


@app.post("/models/dinov2-small")
async def embed(request: Request) -> JSONResponse:
    return JSONResponse(run(centre(decoded(await request.body())), "pooler_output")[0].tolist())


@app.post("/models/detr-resnet-50")
async def detect(request: Request) -> JSONResponse:
    photo = decoded(await request.body())
    (logits,), (boxes,) = run(whole(photo), "logits", "pred_boxes")
    scores = softmax(logits)[:, :-1]
    corners = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]) * (photo.size * 2)
    found = [
        {"label": labels[row.argmax()], "score": float(row.max()), "box": box.astype(int).tolist()}
        for row, box in zip(scores, corners, strict=True)
        if row.max() > 0.5
    ]
    return JSONResponse(sorted(found, key=lambda one: -one["score"]))
