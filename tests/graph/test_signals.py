"""Fourier transforms and determinants at sizes that ONNX's own tests do not reach, against NumPy."""

import numpy as np
import pytest

from tests.graph.onnx_files import normal
from tests.vision.checks import Live, assert_rows_are_alone, check, node_model


def as_pairs(values, dtype=np.float32):
    return np.stack([values.real, values.imag], -1).astype(dtype)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(("samples", "length"), [(1, 1), (7, 12), (12, 7), (521, 521), (600, 1000), (1536, 1536)])
def test_transforms(samples, length, free):
    x = normal(2, samples, 3, 2)
    values = x[..., 0] + 1j * x[..., 1].astype(np.float64)

    def transform(signal, expected, **attributes):
        model, feeds = node_model("DFT", Live(signal), np.int64(length), np.int64(1), **attributes)
        if free:
            model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
        check(model, feeds, [expected], everywhere=samples == 7)

    transform(x, as_pairs(np.fft.fft(values, length, 1)))
    transform(x, as_pairs(np.fft.ifft(values, length, 1)), inverse=1)
    transform(x[..., :1], as_pairs(np.fft.rfft(values.real, length, 1)), onesided=1)
    transform(x, np.fft.irfft(values, length, 1)[..., None].astype(np.float32), inverse=1, onesided=1)


def test_a_transform_in_float64_whose_length_is_free():
    x = normal(2, 10, 1).astype(np.float64)
    model, feeds = node_model("DFT", Live(x))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "samples"
    check(model, feeds, [as_pairs(np.fft.fft(x[..., 0]), np.float64)], tolerance=1e-14)


@pytest.mark.parametrize("length", [400, 1024])
def test_a_spectrogram_of_any_duration(length):
    x, window = normal(3, 2000, 1), np.hanning(length).astype(np.float32)
    model, feeds = node_model("STFT", Live(x), np.int64(160), window)
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ("batch", "samples"), strict=False):
        dim.dim_param = name
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], length, 1)[:, ::160]
    check(model, feeds, [as_pairs(np.fft.rfft(frames * window.astype(np.float64)))], everywhere=False)
    assert_rows_are_alone(model, feeds)


@pytest.mark.parametrize("size", [1, 3, 9])
def test_determinants(size):
    x = normal(5, size, size)
    x[0], x[1, :, 0], x[2] = np.eye(size)[::-1], 0, np.triu(x[2])[::-1]
    check(*node_model("Det", Live(x)), [np.linalg.det(x)])
