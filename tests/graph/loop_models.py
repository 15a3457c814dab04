"""Models with Loop and Scan, in the forms that exporters write, each with requests for it."""

import numpy as np

from tests.graph.onnx_files import ints, model_of, normal

NUMBERS = {"zero": np.int64(0), "one": np.int64(1), "first": ints(0), "second": ints(1), "half": np.float32(0.5)}


def model(text, opset=21, **weights):
    return model_of(text, opset, **NUMBERS, **weights)


def count(turns):
    return np.array(turns, np.int64)


def recurrent(width=32):
    """As tf2onnx writes a Keras layer: the weights are carried, and a counter of its own ends the loop."""
    return model(
        f"""(float[N,T,{width}] x) => (float[] y, float[] last) {{
            steps = Transpose<perm=[1,0,2]>(x)  shape = Shape(steps)  length = Gather(shape, zero)
            go = Less(zero, length)  row = Shape<start=1>(steps)  state = ConstantOfShape(row)
            at, last, w_, u_, all = Loop<body = b (int64 i, bool c, int64 t, float[] h, float[] w, float[] u)
                => (bool more, int64 t2, float[] h2, float[] w, float[] u2, float[] out) {{
                t2 = Add(t, one)  more = Less(t2, length)  now = Gather(steps, t)  u2 = Identity(u)
                a = MatMul(now, w)  b = MatMul(h, u)  s = Add(a, b)  h2 = Tanh(s)  out = Identity(h2)
            }}>(length, go, zero, state, inward, around)
            y = Transpose<perm=[1,0,2]>(all)
        }}""",
        inward=normal(width, width, scale=width**-0.5),
        around=normal(width, width, seed=1, scale=width**-0.5),
    )


ENDLESS = model(
    """(float[N] x, int64 most) => (float[] y) {
        y = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Neg(a) }>(most, , x)
    }"""
)
COLLECTING = model(
    """(float[N] x, int64 most) => (float[] y) {
        y = Loop<body = b (int64 i, bool c) => (bool c, float[] b) { f = Cast<to=1>(i)  b = Add(x, f) }>(most, "")
    }"""
)

CASES = {
    "recurrent": (recurrent(), [{"x": normal(batch, length, 32)} for batch, length in ((1, 1), (3, 7), (1, 100))]),
    "counted": (ENDLESS, [{"x": normal(3), "most": count(turns)} for turns in (0, 1, -2, 4, 1001)]),
    "collecting": (COLLECTING, [{"x": normal(size), "most": count(turns)} for size, turns in ((1, 1), (3, 500))]),
    "until converged": (
        model("""(float[N] x) => (float[] y, float[] sizes) {
            top = ReduceMax<keepdims=0>(x)  go = Less(half, top)
            y, sizes = Loop<body = b (int64 i, bool c, float[] a) => (bool more, float[] b, float[] m) {
                b = Mul(a, half)  m = ReduceMax<keepdims=0>(b)  more = Less(half, m)
            }>("", go, x)
        }"""),
        [{"x": normal(5, scale=scale)} for scale in (1e-3, 3, 1e30)],
    ),
    "swapping": (
        model("""(int64[N] x, int64 most) => (int64[] y, int64[] z) {
            y, z = Loop<body = b (int64 i, bool c, int64[] a, int64[] b) => (bool c, int64[] d, int64[] s) {
                d = Identity(b)  s = Add(a, b)
            }>(most, , x, x)
        }"""),
        [{"x": ints(1, 2), "most": count(turns)} for turns in (1, 2, 80)],
    ),
    "growing": (
        model("""(float[N,2] x, int64 most) => (float[] y) {
            y = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) {
                m = ReduceMean(a, first)  s = Sin(m)  b = Concat<axis=0>(a, s)
            }>(most, , x)
        }"""),
        [{"x": normal(rows, 2), "most": count(turns)} for rows, turns in ((1, 0), (1, 3), (2, 300), (2, 100))],
    ),
    "slicing": (
        model(
            """(float[N,4] x, int64 most) => (float[] y) {
            y = Loop<body = b (int64 i, bool c) => (bool c, float[] m) {
                start = Unsqueeze(i, first)  stop = Add(start, three)  part = Slice(x, start, stop, first)
                m = ReduceSum<keepdims=0>(part, first)
            }>(most, "")
        }""",
            three=ints(3),
        ),
        [{"x": normal(rows, 4), "most": count(turns)} for rows, turns in ((2, 4), (300, 298), (100, 98))],
    ),
    "branching": (
        model(
            """(int64 x) => (int64[] y, int64[] path) {
            go = Less(one, x)
            y, path = Loop<body = b (int64 i, bool c, int64 n) => (bool more, int64 m, int64 seen) {
                rest = Mod(n, two)  even = Equal(rest, zero)  seen = Identity(n)
                m = If<then_branch = t () => (int64 h) { h = Div(n, two) },
                       else_branch = e () => (int64 k) { p = Mul(n, three)  k = Add(p, one) }>(even)
                more = Less(one, m)
            }>("", go, x)
        }""",
            two=np.int64(2),
            three=np.int64(3),
        ),
        [{"x": count(start)} for start in (1, 6, 27)],
    ),
    "nested": (
        model("""(float[N] x, int64 most) => (float[] y, float[] sums) {
            scaled = Mul(x, half)
            y, sums = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b, float[] sum) {
                b, seen = Loop<body = n (int64 j, bool d, float[] p) => (bool d, float[] q, float[N] r) {
                    s = Cos(p)  q = Add(s, scaled)  r = Identity(p)
                }>(i, , a)
                sum = ReduceSum<keepdims=0>(seen)
            }>(most, , x)
        }"""),
        [{"x": normal(size), "most": count(turns)} for size, turns in ((1, 2), (3, 5), (3, 20))],
    ),
    "within a branch": (
        model("""(float[N] x, int64 most) => (float[] y) {
            wanted = Less(one, most)
            y = If<else_branch = e () => (float[] same) { same = Abs(x) }, then_branch = t () => (float[] z) {
                z = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) {
                    b = Concat<axis=0>(a, x)
                }>(most, , x)
            }>(wanted)
        }"""),
        [{"x": normal(3), "most": count(turns)} for turns in (1, 3, 0, 50)],
    ),
    "one after another": (
        model("""(float[N] x, int64 most) => (float[] y) {
            p = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Sin(a) }>(most, , x)
            q = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Cos(a) }>(most, , x)
            y = Loop<body = b (int64 i, bool c, float[] a) => (bool c, float[] b) { b = Add(a, q) }>(most, , p)
        }"""),
        [{"x": normal(3), "most": count(turns)} for turns in (0, 1, 30)],
    ),
    "outputs of a found size": (
        model("""(float[N] x, int64 most) => (int64[] y) {
            y = Loop<body = b (int64 i, bool c) => (bool c, int64[] p) {
                low = Less(x, half)  q = NonZero(low)  p = Add(q, i)
            }>(most, "")
        }"""),
        [{"x": normal(size), "most": count(turns)} for size, turns in ((9, 1), (20, 40))],
    ),
    "scan": (
        model("""(float[3] start, float[3,T] x, float[U,3] z) => (float[] last, float[] y, float[] back) {
            last, y, back = Scan<num_scan_inputs=2, scan_input_axes=[-1,0], scan_input_directions=[0,1],
                scan_output_axes=[1,0], scan_output_directions=[0,1],
                body = b (float[3] s, float[3] a, float[3] b) => (float[3] t, float[3] p, float[3] q) {
                    h = Mul(s, half)  t = Add(h, a)  p = Mul(t, b)  q = Neg(b)
                }>(start, x, z)
        }"""),
        [{"start": normal(3), "x": normal(3, length), "z": normal(length, 3, seed=1)} for length in (1, 4, 100)],
    ),
    "filtering": (
        model("""(float[N,2] x) => (float[] y, int64 kept) {
            shape = Shape(x)  rows = Gather(shape, zero)  head = Gather(x, zero)  start = SequenceConstruct(head)
            all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool c, seq(float[]) t) {
                row = Gather(x, i)  sum = ReduceSum<keepdims=0>(row)  keeps = Less(sum, half)
                t = If<then_branch = t () => (seq(float[]) a) { a = SequenceInsert(s, row) },
                       else_branch = e () => (seq(float[]) b) { b = Identity(s) }>(keeps)
            }>(rows, , start)
            y = ConcatFromSequence<axis=1, new_axis=1>(all)  kept = SequenceLength(all)
        }"""),
        [{"x": normal(rows, 2)} for rows in (1, 5, 60)],
    ),
    "appending in an inner loop": (
        model("""(float[N] x, int64 most) => (float[] y) {
            none = SequenceEmpty()
            all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool c, seq(float[]) u) {
                t = Loop<body = n (int64 j, bool d, seq(float[]) p) => (bool d, seq(float[]) q) {
                    end = Unsqueeze(j, first)  part = Slice(x, first, end)  q = SequenceInsert(p, part)
                }>(i, , s)
                u = SequenceInsert(t, x)
            }>(most, , none)
            y = ConcatFromSequence<axis=0>(all)
        }"""),
        [{"x": normal(size), "most": count(turns)} for size, turns in ((1, 1), (3, 3), (5, 12))],
    ),
    "ragged pieces": (
        model("""(float[2,T,3] x, int64[P] lengths) => (float[] y, float[] last) {
            pieces = SplitToSequence<axis=1>(x, lengths)  n = SequenceLength(pieces)  none = SequenceEmpty()
            all = Loop<body = b (int64 i, bool c, seq(float[]) s) => (bool c, seq(float[]) u) {
                piece = SequenceAt(pieces, i)  sums = CumSum(piece, one)
                t = SequenceInsert(s, sums)  u = SequenceInsert(t, piece)
            }>(n, , none)
            y = ConcatFromSequence<axis=1>(all)  back = Neg(one)  last = SequenceAt(all, back)
        }"""),
        [{"x": normal(2, sum(each), 3), "lengths": ints(*each)} for each in ((2,), (1, 0, 4, 2), (3, 1, 2) * 10)],
    ),
}
