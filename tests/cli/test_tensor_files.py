import numpy as np
import pytest

from bytemill import InvalidArgument
from bytemill.cli.input_arguments import read_inputs
from bytemill.cli.writers import ArrayWriter
from bytemill.tensors import TensorSpec

SPECS = [TensorSpec("x", np.dtype("float32"), (-1,)), TensorSpec("n", np.dtype("uint8"), (-1,))]
X, N = np.array([1.5, -np.inf], np.float32), np.array([0, 255], np.uint8)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {"x": X, "n": N, "lr=1": X, "big": X.astype(">f4"), "huge": [1e300], "wide": [0, 256]}.items():
        np.save(name, array)
    np.save("objects", np.array([{}]))
    np.savez_compressed("both", x=X.astype(float), n=N.astype(int))
    np.savez("unnamed", X)
    (tmp_path / "empty.npy").touch()
    (tmp_path / "cut.npy").write_bytes((tmp_path / "x.npy").read_bytes()[:-1])
    (tmp_path / "cut.npz").write_bytes((tmp_path / "both.npz").read_bytes()[:-30])


@pytest.mark.parametrize("arguments", ["x.npy n.npy", "both.npz", "n=n.npy x=lr=1.npy", "x=unnamed.npz n.npy"])
def test_ways_to_name_inputs(arguments):
    np.testing.assert_equal(inputs := read_inputs(arguments.split(), SPECS), {"x": X, "n": N})
    assert (inputs["x"].dtype, inputs["n"].dtype) == (X.dtype, N.dtype)


@pytest.mark.parametrize("file", ["lr=1.npy", "unnamed.npz", "big.npy"])
def test_the_only_input_needs_no_name(file):
    np.testing.assert_equal(read_inputs([file], SPECS[:1]), {"x": X})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("big.npy", "write NAME=big.npy"),
        ("y=x.npy", "inputs are x, n"),
        ("x.npy both.npz", "given twice"),
        ("x=both.npz", "holds 2 arrays"),
        ("n=x.npy", "uint8 cannot hold"),
        ("n=wide.npy", "uint8 cannot hold"),
        ("x=huge.npy", "float32 cannot hold"),
        *((f"x={file}", "not a whole .npy") for file in ("empty.npy", "cut.npy", "cut.npz", "objects.npy")),
    ],
)
def test_refusals(arguments, cause):
    with pytest.raises(InvalidArgument, match=cause):
        read_inputs(arguments.split(), SPECS)


def test_outputs_of_any_name_load_without_pickle(tmp_path):
    with ArrayWriter(tmp_path / "out.npz", ["file", "head/top"], None) as writer:
        writer.write([], {"file": X, "head/top": np.array([b"1.5:0"], object)})
    np.testing.assert_equal(dict(np.load("out.npz")), {"file": X, "head/top": np.array([b"1.5:0"])})
