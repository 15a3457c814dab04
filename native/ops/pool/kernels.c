#include "ops/pool/pool.h"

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
    int64_t readable; // bytes from the last tap to the input's end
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

#define FOR_EACH_TAP(input, at, offset)                                                                                \
    for (int64_t plane = 0; plane < (at)->counts[0]; plane++)                                                          \
        for (int64_t line = 0; line < (at)->counts[1]; line++)                                                         \
            for (const uint8_t *input = (at)->first + (offset) + plane * (at)->steps[0] + line * (at)->steps[1],       \
                               *end = input + (at)->counts[2] * (at)->steps[2];                                        \
                 input < end; input += (at)->steps[2])

// In both kinds of strip, `loaded` and `stored` are bytes of each vector, and int8 inputs are flipped to uint8.
// A maximum of floats keeps a NaN by setting all its bits, which is quicker than choosing.
BM_INLINE void plain_strip(const bm_pool_options *options, const window *at, int64_t offset, uint8_t *output,
                           int vectors, int loaded, int stored, pool_kind kind) {
    const vi flip = vi_splat_u8(bm_unsigned_shift(options->type));
    vi totals[STRIP_VECTORS];
    BM_UNROLLED (v, vectors) totals[v] = kind == MAX_FLOATS ? (vi)vf_splat(-INFINITY) : (vi){0};
    FOR_EACH_TAP(input, at, offset) {
        BM_UNROLLED (v, vectors) {
            const vi next = vi_load_bytes(input + v * VECTOR_BYTES, loaded);
            totals[v] = kind == MAX_BYTES    ? vi_max_u8(totals[v], next ^ flip)
                        : kind == MAX_FLOATS ? (vi)vf_max((vf)next, (vf)totals[v]) | ((vf)next != (vf)next)
                                             : (vi)((vf)totals[v] + (vf)next);
        }
    }
    BM_UNROLLED (v, vectors) {
        const vi result = kind == MAX_BYTES    ? totals[v] ^ flip
                          : kind == MAX_FLOATS ? (vi)((vf)totals[v] + 0.0f) // -0 becomes +0
                                               : (vi)((vf)totals[v] / at->divisor);
        vi_store_bytes(output + offset + v * VECTOR_BYTES, result, stored);
    }
}

// The sum for each of a vector's bytes. They grow in 16-bit words, and are carried into wider ones before those can
// overflow. Adding whole words saves masking out the low bytes: the (low, high) bytes (200, 1) and (100, 2) add up to
// the word 1068, the high bytes to 3, and 1068 - 3 * 256 is the low bytes' 300.
typedef struct {
    vu16 words, high_bytes; // `words` may wrap, which the subtraction undoes
    vi sums[4];             // of each byte of the 32-bit lanes
    vd wide_sums[4];
} byte_sums;

BM_INLINE void carry(byte_sums *total, pool_kind kind) {
    const vu low = (vu)(total->words - (total->high_bytes << 8)), high = (vu)total->high_bytes;
    BM_UNROLLED (i, 4) {
        const vi sums = (vi)((i % 2 ? high : low) >> i / 2 * 16 & UINT16_MAX);
        if (kind == AVERAGE_BYTES_WIDE)
            total->wide_sums[i] += __builtin_convertvector(sums, vd);
        else
            total->sums[i] += sums;
    }
    total->words = total->high_bytes = (vu16){0};
}

BM_INLINE void byte_average_strip(const bm_pool_options *options, const window *at, int64_t offset, uint8_t *output,
                                  int vectors, int loaded, int stored, pool_kind kind) {
    const int shift = bm_unsigned_shift(options->type);
    const int64_t zeros = at->counts[0] * at->counts[1] * at->counts[2] * (options->input_zero + shift);
    byte_sums totals[STRIP_VECTORS];
    BM_UNROLLED (v, vectors) {
        totals[v].words = totals[v].high_bytes = (vu16){0};
        BM_UNROLLED (i, 4) {
            if (kind == AVERAGE_BYTES_WIDE)
                totals[v].wide_sums[i] = (vd){0} - (double)zeros;
            else
                totals[v].sums[i] = vi_splat(-zeros);
        }
    }
    int room = UINT16_MAX / UINT8_MAX;
    FOR_EACH_TAP(input, at, offset) {
        BM_UNROLLED (v, vectors) {
            const vu16 next = (vu16)(vi_load_bytes(input + v * VECTOR_BYTES, loaded) ^ vi_splat_u8(shift));
            totals[v].words += next, totals[v].high_bytes += next >> 8;
        }
        if (__builtin_expect(--room, true)) continue;
        BM_UNROLLED (v, vectors) carry(&totals[v], kind);
        room = UINT16_MAX / UINT8_MAX;
    }
    BM_UNROLLED (v, vectors) {
        carry(&totals[v], kind);
        vu result = {0};
        BM_UNROLLED (i, 4) {
            const vf sum = kind == AVERAGE_BYTES_WIDE ? __builtin_convertvector(totals[v].wide_sums[i], vf)
                                                      : vf_from_vi(totals[v].sums[i]);
            result |= (vu)vi_quantize(sum * options->factor / at->divisor, options->output_zero + shift, 0) << 8 * i;
        }
        vi_store_bytes(output + offset + v * VECTOR_BYTES, (vi)result ^ vi_splat_u8(shift), stored);
    }
}

BM_INLINE void one_pixel(const bm_pool_options *options, const window *at, uint8_t *output, int64_t bytes,
                         pool_kind kind) {
#define STRIP(vectors, loaded, stored)                                                                                 \
    (kind >= AVERAGE_BYTES ? byte_average_strip(options, at, done, output, vectors, loaded, stored, kind)              \
                           : plain_strip(options, at, done, output, vectors, loaded, stored, kind))
    int64_t done = 0;
    for (; kind < AVERAGE_BYTES && done + STRIP_VECTORS * VECTOR_BYTES <= bytes; done += STRIP_VECTORS * VECTOR_BYTES)
        STRIP(STRIP_VECTORS, VECTOR_BYTES, VECTOR_BYTES);
    for (; kind < AVERAGE_BYTES_WIDE && done + 2 * VECTOR_BYTES <= bytes; done += 2 * VECTOR_BYTES)
        STRIP(2, VECTOR_BYTES, VECTOR_BYTES);
    for (; done < bytes; done += VECTOR_BYTES) {
        const int rest = bm_min(VECTOR_BYTES, bytes - done);
        // Whole loads are faster, and what they bring of the next pixel is not stored.
        if (done + VECTOR_BYTES <= at->readable)
            STRIP(1, VECTOR_BYTES, rest);
        else
            STRIP(1, rest, rest);
    }
}

BM_INLINE void pool(const bm_pool_shape *shape, const uint8_t *input, uint8_t *output, int64_t first, int64_t end,
                    pool_kind kind) {
    const bm_pool_options copy = shape->options, *options = &copy; // the compiler knows that no store changes a copy
    const int64_t *sizes = shape->extents.input, *outputs = shape->extents.output;
    const int64_t pixel_bytes = shape->channels * bm_dtype_bytes(options->type);
    const int64_t pitches[3] = {sizes[1] * sizes[2] * pixel_bytes, sizes[2] * pixel_bytes, pixel_bytes};
    const uint8_t *input_end = input + shape->extents.batch * sizes[0] * pitches[0];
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
        const uint8_t *last_line = start + (planes.count - 1) * at.steps[0] + (lines.count - 1) * at.steps[1];
        for (int64_t column = pixel % outputs[2]; column < outputs[2] && pixel < end; column++, pixel++) {
            const span columns = clip(shape, 2, column);
            at.first = start + columns.first * pixel_bytes;
            at.counts[2] = columns.count;
            at.readable = input_end - last_line - columns.first * pixel_bytes - (columns.count - 1) * at.steps[2];
            at.divisor = (double)planes.counted * lines.counted * columns.counted;
            one_pixel(options, &at, output + pixel * pixel_bytes, pixel_bytes, kind);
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
