#include "kernels/pool.h"

#include "base/dtype.h"
#include "simd/simd.h"

#include <math.h>

enum { STRIP_VECTORS = 4 };

typedef enum { MAX_FLOATS, MAX_BYTES, AVERAGE_FLOATS, AVERAGE_BYTES, AVERAGE_BYTES_WIDE } pool_kind;

// One axis of a window, cut to the input.
typedef struct {
    int64_t first, count;
    int64_t counted; // towards an average's divisor
} span;

typedef struct {
    const uint8_t *first;
    int64_t counts[3], steps[3];
    float divisor;
} window;

BM_INLINE span clip(const bm_pool_shape *shape, int axis, int64_t output) {
    const bm_window *window = &shape->options.window;
    const int64_t kernel = window->kernel[axis], dilation = window->dilation[axis], size = shape->extents.input[axis];
    const int64_t start = output * window->stride[axis] - shape->extents.pad[axis];
    const int64_t skipped = start < 0 ? bm_divide_up(-start, dilation) : 0;
    const int64_t count =
        (start + (kernel - 1) * dilation < size ? kernel : bm_divide_up(size - start, dilation)) - skipped;
    const int64_t room = size + shape->extents.pad_end[axis] - start;
    const int64_t with_padding = (kernel - 1) * dilation < room ? kernel : bm_divide_up(room, dilation);
    return (span){start + skipped * dilation, count, shape->options.count_padding ? with_padding : count};
}

// The bytes of input, and of output, that one vector of results covers.
BM_INLINE int vector_span(pool_kind kind) { return kind >= AVERAGE_BYTES ? LANES : VECTOR_BYTES; }

// Bytes are flipped to unsigned on the way in.
BM_INLINE vi accumulate(vi total, vi next, vi flip, pool_kind kind) {
    if (kind == MAX_FLOATS) return (vi)vf_maximum((vf)total, (vf)next);
    if (kind == AVERAGE_FLOATS) return (vi)((vf)total + (vf)next);
    return kind == MAX_BYTES ? vi_max_u8(total, next ^ flip) : total + vi_widen_u8(next ^ flip);
}

BM_INLINE vi finish(const bm_pool_options *options, const window *at, vi total, const vd *wide_total, pool_kind kind) {
    const int shift = bm_unsigned_shift(options->type);
    if (kind == MAX_FLOATS) return (vi)((vf)total + 0.0f); // -0 becomes +0
    if (kind == MAX_BYTES) return total ^ vi_splat_u8(shift);
    if (kind == AVERAGE_FLOATS) return (vi)((vf)total / at->divisor);
    const int64_t zeros = at->counts[0] * at->counts[1] * at->counts[2] * (options->input_zero + shift);
    const vf sum = kind == AVERAGE_BYTES ? vf_from_vi(total - (int32_t)zeros)
                                         : __builtin_convertvector(*wide_total - (double)zeros, vf);
    return vi_narrow_to_bytes(vi_quantize(sum * options->factor / at->divisor, options->output_zero, -shift));
}

// `bytes` is the share of each of the strip's vectors.
BM_INLINE void strip(const bm_pool_options *options, const window *at, int64_t offset, uint8_t *output, int vectors,
                     int bytes, pool_kind kind) {
    const vi flip = vi_splat_u8(bm_unsigned_shift(options->type));
    vi totals[STRIP_VECTORS];
    vd wide_total = {0};
    BM_UNROLLED (v, vectors) totals[v] = kind == MAX_FLOATS ? (vi)vf_splat(-INFINITY) : (vi){0};
    for (int64_t plane = 0; plane < at->counts[0]; plane++)
        for (int64_t line = 0; line < at->counts[1]; line++)
            for (int64_t column = 0; column < at->counts[2]; column++) {
                const uint8_t *input =
                    at->first + offset + plane * at->steps[0] + line * at->steps[1] + column * at->steps[2];
                BM_UNROLLED (v, vectors)
                    totals[v] = accumulate(totals[v], vi_load_bytes(input + v * bytes, bytes), flip, kind);
                if (kind == AVERAGE_BYTES_WIDE)
                    wide_total += __builtin_convertvector(totals[0], vd), totals[0] = (vi){0};
            }
    BM_UNROLLED (v, vectors)
        vi_store_bytes(output + offset + v * bytes, finish(options, at, totals[v], &wide_total, kind), bytes);
}

BM_INLINE void pool(const bm_pool_shape *shape, const uint8_t *input, uint8_t *output, int64_t first, int64_t end,
                    pool_kind kind) {
    const bm_pool_options *options = &shape->options;
    const int64_t *sizes = shape->extents.input, *outputs = shape->extents.output;
    const int64_t pixel_bytes = shape->channels * bm_dtype_bytes(options->type);
    const int64_t pitches[3] = {sizes[1] * sizes[2] * pixel_bytes, sizes[2] * pixel_bytes, pixel_bytes};
    const int unit = vector_span(kind);
    window at;
    for (int axis = 0; axis < 3; axis++)
        at.steps[axis] = bm_min(options->window.dilation[axis], sizes[axis]) * pitches[axis];

    for (int64_t pixel = first; pixel < end;) {
        const int64_t line = pixel / outputs[2], plane = line / outputs[1];
        const span planes = clip(shape, 0, plane % outputs[0]), lines = clip(shape, 1, line % outputs[1]);
        const uint8_t *start =
            input + (plane / outputs[0] * sizes[0] + planes.first) * pitches[0] + lines.first * pitches[1];
        at.counts[0] = planes.count;
        at.counts[1] = lines.count;
        for (int64_t column = pixel % outputs[2]; column < outputs[2] && pixel < end; column++, pixel++) {
            const span columns = clip(shape, 2, column);
            at.first = start + columns.first * pixel_bytes;
            at.counts[2] = columns.count;
            at.divisor = (double)planes.counted * lines.counted * columns.counted;
            uint8_t *result = output + pixel * pixel_bytes;
            int64_t done = 0;
            for (; kind != AVERAGE_BYTES_WIDE && done + STRIP_VECTORS * unit <= pixel_bytes;
                 done += STRIP_VECTORS * unit)
                strip(options, &at, done, result, STRIP_VECTORS, unit, kind);
            for (; kind != AVERAGE_BYTES_WIDE && done + 2 * unit <= pixel_bytes; done += 2 * unit)
                strip(options, &at, done, result, 2, unit, kind);
            for (; done < pixel_bytes; done += unit)
                strip(options, &at, done, result, 1, bm_min(unit, pixel_bytes - done), kind);
        }
    }
}

#define POOL_KERNEL(name, kind)                                                                                        \
    static void name(const bm_pool_shape *shape, const uint8_t *input, uint8_t *output, int64_t first, int64_t end) {  \
        pool(shape, input, output, first, end, kind);                                                                  \
    }

POOL_KERNEL(max_floats, MAX_FLOATS)
POOL_KERNEL(max_bytes, MAX_BYTES)
POOL_KERNEL(average_floats, AVERAGE_FLOATS)
POOL_KERNEL(average_bytes, AVERAGE_BYTES)
POOL_KERNEL(average_bytes_wide, AVERAGE_BYTES_WIDE)

const bm_pool_kernels BM_FOR_THIS_ISA(bm_pool) = {max_floats, max_bytes, average_floats, average_bytes,
                                                  average_bytes_wide};
