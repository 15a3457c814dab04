"""The operators of `ai.onnx.ml` that prepare columns of numbers, and its linear models."""

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import place_of_extreme, reduce
from bytemill.graph.builders.folding import constant, make, value_of
from bytemill.graph.ir.nodes import FLOAT32, INT64, DType, Node
from bytemill.graph.onnx.operators.convolution import weights_of
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.along_axes import Softmax
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Concat
from bytemill.graph.primitives.product import Product
from bytemill.graph.sizes.dims import known, may_equal, product, show

ML = "ai.onnx.ml"


def _numbers(node: OnnxNode, name: str, dtype: DType = FLOAT32) -> Node:
    """A list of numbers. An absent one is empty."""
    return constant(np.reshape(node.attribute(name, list[float]()), -1), dtype)


def _by_column(node: OnnxNode, name: str, x: Node) -> Node:
    """One number, or one for each column."""
    values = _numbers(node, name, x.dtype)
    if values.shape != (1,) and not (x.rank and may_equal(values.shape[0], x.shape[-1])):
        raise InvalidArgument(
            f"{name} has {values.shape[0]} numbers; it needs one, or one for each column of {show(x.shape)}"
        )
    return values


def _refuse_strings(node: OnnxNode, remedy: str) -> None:
    if any(name.endswith("_strings") and value for name, value in node.attributes.items()):
        raise UnsupportedModel(f"tensors of string are not supported; {remedy}")


@operator("Scaler", domain=ML)
def scaler(node: OnnxNode) -> Node:
    x = build.cast(node.input(), FLOAT32) if node.input().dtype.kind != "f" else node.input()
    centred = build.apply("sub", x, _by_column(node, "offset", x))
    return build.cast(build.apply("mul", centred, _by_column(node, "scale", x)), FLOAT32)


@operator("Normalizer", domain=ML)
def normalizer(node: OnnxNode) -> Node:
    """A row whose norm is zero stays as it is."""
    x, norm = build.cast(node.input(), FLOAT32), node.choice("norm", ("MAX", "L1", "L2"))
    size = node.standard("ReduceMax" if norm == "MAX" else f"Reduce{norm}", x, axes=[-1])
    return build.apply("div", x, build.apply("nonzero_or", size, 1))


@operator("Binarizer", domain=ML)
def binarizer(node: OnnxNode) -> Node:
    x = node.input()
    real = x if x.dtype.kind == "f" else build.cast(x, FLOAT32)
    return build.cast(build.apply("less", constant(node.attribute("threshold", 0.0), real.dtype), real), x.dtype)


@operator("Imputer", domain=ML)
def imputer(node: OnnxNode) -> Node:
    x = node.input()
    kind, zero = ("float", 0.0) if x.dtype.kind == "f" else ("int64", 0)
    missing = node.attribute(f"replaced_value_{kind}", zero)
    is_missing = build.apply("is_nan", x) if np.isnan(missing) else build.apply("equal", x, missing)
    return build.where(is_missing, _by_column(node, f"imputed_value_{kind}s", x), x)


@operator("ArrayFeatureExtractor", domain=ML)
def array_feature_extractor(node: OnnxNode) -> Node:
    x, indices = node.input(0), node.input(1)
    if not x.rank:
        raise InvalidArgument("a scalar has no features")
    return build.reshape(make(Gather(x.rank - 1), x, indices), (*(x.shape[:-1] or (1,)), product(indices.shape)))


@operator("FeatureVectorizer", domain=ML)
def feature_vectorizer(node: OnnxNode) -> Node:
    """Each input is cut, or filled with zeros, to its stated number of columns."""
    parts = []
    for index, width in zip(range(len(node.inputs)), known(node.required_sizes("inputdimensions")), strict=True):
        x = _as_rows(node.input(index))
        (columns,) = known(x.shape[1:])
        parts.append(build.slice_axis(build.pad_axis(x, 1, max(columns, width)), 1, 0, width))
    return make(Concat(1), *parts)


@operator("OneHotEncoder", domain=ML)
def one_hot_encoder(node: OnnxNode) -> Node:
    _refuse_strings(node, "give the categories numbers")
    x = build.cast(node.input(), INT64)
    hot = build.apply("equal", build.reshape(x, (*x.shape, 1)), _numbers(node, "cats_int64s", INT64))
    if node.attribute("zeros", 1):
        return build.cast(hot, FLOAT32)
    # An unknown category is an error, which a gather raises: it has a 1 to give only for a row with a hot element.
    unknown = build.apply("sub", constant(1, INT64), reduce("max", build.cast(hot, INT64), [x.rank]))
    return build.where(hot, make(Gather(0), constant([1], FLOAT32), unknown), 0)


def _keys_or_values(node: OnnxNode, role: str) -> Node:
    if f"{role}_tensor" in node.attributes:
        return constant(node.attribute(f"{role}_tensor", np.zeros(0)).ravel())
    return (
        _numbers(node, f"{role}_floats")
        if f"{role}_floats" in node.attributes
        else _numbers(node, f"{role}_int64s", INT64)
    )


@operator("LabelEncoder", domain=ML)
def label_encoder(node: OnnxNode) -> Node:
    """Of equal keys, the last counts."""
    _refuse_strings(node, "give the labels numbers")
    x, keys, values = node.input(), _keys_or_values(node, "keys"), _keys_or_values(node, "values")
    if keys.shape != values.shape:
        raise InvalidArgument(f"it has {keys.shape[0]} keys and {values.shape[0]} values")
    usual = node.attribute("default_float", -0.0) if values.dtype.kind == "f" else node.attribute("default_int64", -1)
    default = node.attribute("default_tensor", np.array([usual])).astype(values.dtype).reshape(1)
    column = build.reshape(x, (*x.shape, 1))
    found = build.apply("equal", column, keys)
    if keys.dtype.kind == "f" and np.isnan(value_of(keys)).any():
        found = build.apply("or", found, build.apply("and", build.apply("is_nan", column), build.apply("is_nan", keys)))
    places = reduce("max", build.where(found, constant(np.arange(1, len(value_of(keys)) + 1), INT64), 0), [x.rank])
    return make(Gather(0), constant(np.append(default, value_of(values))), build.reshape(places, x.shape))


def _as_rows(x: Node) -> Node:
    """Float32 [rows, features]. A list is one row."""
    shape = (x.shape[0], product(x.shape[1:])) if x.rank > 1 else (1, product(x.shape))
    return build.reshape(build.cast(x, FLOAT32), shape)


def _linear(node: OnnxNode, outputs: int) -> Node:
    weights, bias = value_of(_numbers(node, "coefficients")), _numbers(node, "intercepts")
    if outputs < 1 or not weights.size or weights.size % outputs or bias.shape not in ((0,), (outputs,)):
        raise InvalidArgument(
            f"{weights.size} coefficients and {bias.shape[0]} intercepts do not make {outputs} outputs"
        )
    layer = Product(
        weights_of(constant(weights.reshape(outputs, -1))), weights_of(bias, "bias") if bias.shape[0] else None
    )
    return make(layer, _as_rows(node.input()))


def _transformed(node: OnnxNode, scores: Node) -> Node:
    transform = node.choice("post_transform", ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"))
    if transform == "PROBIT":
        raise UnsupportedModel("the post_transform PROBIT is not supported")
    if transform == "SOFTMAX_ZERO":  # a score of zero stays zero
        scores = build.where(build.apply("equal", scores, 0), -np.inf, scores)
    if transform.startswith("SOFTMAX"):
        return make(Softmax(), scores)
    return build.apply("sigmoid", scores) if transform == "LOGISTIC" else scores


@operator("LinearRegressor", domain=ML)
def linear_regressor(node: OnnxNode) -> Node:
    return _transformed(node, _linear(node, node.attribute("targets", 1)))


@operator("LinearClassifier", domain=ML)
def linear_classifier(node: OnnxNode) -> list[Node]:
    """With one score for two classes, the score is the second's, and the first gets its negative."""
    _refuse_strings(node, "fit the model on class numbers, which scikit-learn's LabelEncoder gives")
    labels = _numbers(node, "classlabels_ints", INT64)
    (classes,) = known(labels.shape)
    scores = _linear(node, len(value_of(_numbers(node, "intercepts"))) or classes)
    if scores.shape[1] == 1 and classes == 2:
        scores = build.apply("mul", scores, constant([-1, 1], FLOAT32))
    if scores.shape[1] != classes:
        raise InvalidArgument(f"it has {scores.shape[1]} scores for {classes} classes")
    best = build.reshape(place_of_extreme(scores, 1, largest=True), scores.shape[:1])
    return [make(Gather(0), labels, best), _transformed(node, scores)]


@operator("ZipMap", domain=ML)
def zip_map(node: OnnxNode) -> Node:
    """The probabilities stay a tensor, with a column for each class in the order of the labels."""
    return node.input()
