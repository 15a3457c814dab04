import numpy as np
import pytest

from bytemill import LimitExceeded
from bytemill.inputs.labels import ClassNames
from bytemill.serving.classification import top_classes


@pytest.mark.parametrize(
    ("scores", "count", "expected"),
    [
        (np.float32([np.nan, 0.1, -np.inf, 1e-9]), 9, [b"0.1:1", b"1e-09:3", b"-inf:2", b"nan:0"]),
        (np.int8([[-128, 127, 0]]), 3, [[b"127:1", b"0:2", b"-128:0"]]),
        (np.uint8([[0, 255, 255]]), 2, [[b"255:1", b"255:2"]]),
        (np.float16([1, 2, 4, 3]).reshape(2, 2, 1, 1), 1, [[b"2.0:1"], [b"4.0:0"]]),
        (np.array(5), 2, [b"5:0"]),
        (np.zeros((2, 0)), 2, [[], []]),
        (np.zeros((0, 4)), 2, []),
    ],
)
def test_top_classes(scores, count, expected):
    assert top_classes(scores, count, ClassNames()).tolist() == expected


def test_a_reply_of_millions_of_strings_is_refused():
    with pytest.raises(LimitExceeded, match="fewer"):
        top_classes(np.zeros((1000, 1000), np.uint8), 1000, ClassNames())
