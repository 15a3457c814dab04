"""Fourier transforms and determinants at sizes that ONNX's own tests do not reach, against NumPy."""

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import load, model_of, normal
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


@pytest.mark.parametrize("nodes", ["y = DFT<axis=1>(x)", "y = STFT<onesided=0>(x, length, , length)"])
def test_each_request_decides_whether_a_signal_is_complex(nodes):
    model = load(model_of(f"(float[N,6,P] x) => (float[] y) {{ {nodes} }}", opset=17, length=np.int64(6)))
    for x in (normal(3, 6, 1), normal(2, 6, 2)):
        expected = as_pairs(np.fft.fft(x @ np.array([1, 1j])[: x.shape[-1]]))
        np.testing.assert_allclose(model.run({"x": x})["y"].reshape(expected.shape), expected, atol=1e-5)
    with pytest.raises(bytemill.InvalidArgument, match="last axis of 1 or 2"):
        model.run({"x": normal(2, 6, 3)})


@pytest.mark.parametrize(("length", "shape"), [(400, (3, 2000, 1)), (1024, (3, 2000, 1)), (400, (3, 2000))])
def test_a_spectrogram_of_any_duration(length, shape):
    x, window = normal(*shape), np.hanning(length).astype(np.float32)
    model, feeds = node_model("STFT", Live(x), np.int64(160), window)
    for dim, name in zip(model.graph.input[0].type.tensor_type.shape.dim, ("batch", "samples"), strict=False):
        dim.dim_param = name
    frames = np.lib.stride_tricks.sliding_window_view(x.reshape(3, -1), length, 1)[:, ::160]
    check(model, feeds, [as_pairs(np.fft.rfft(frames * window.astype(np.float64)))], everywhere=False)
    assert_rows_are_alone(model, feeds)


@pytest.mark.parametrize("size", [1, 3, 9])
def test_determinants(size):
    x = normal(5, size, size)
    x[0], x[1, :, 0], x[2] = np.eye(size)[::-1], 0, np.triu(x[2])[::-1]
    check(*node_model("Det", Live(x)), [np.linalg.det(x)])
