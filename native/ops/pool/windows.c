// Max and average pooling. Threads share the output pixels. A kernel takes a strip of one pixel's channels at a time,
// and keeps it in registers while it walks the window.
#include "base/dtype.h"
#include "base/operator.h"
#include "simd/simd.h"

#include <math.h>

enum { STRIP_VECTORS = 4 };
enum { WIDEST_VECTOR = 64 }; // in channels; a pixel with fewer takes as long as one with this many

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

BM_INLINE span clip(const bm_pool_options *shape, int axis, int64_t output) {
    const bm_window *window = &shape->window;
    const int64_t kernel = window->kernel[axis], dilation = window->dilation[axis], size = shape->extents.input[axis];
    const int64_t start = output * window->stride[axis] - shape->extents.pad[axis];
    const int64_t skipped = start < 0 ? bm_divide_up(-start, dilation) : 0;
    const int64_t count =
        (start + (kernel - 1) * dilation < size ? kernel : bm_divide_up(size - start, dilation)) - skipped;
    const int64_t room = size + shape->extents.pad_end[axis] - start;
    const int64_t with_padding = (kernel - 1) * dilation < room ? kernel : bm_divide_up(room, dilation);
    return (span){start + skipped * dilation, count, shape->count_padding ? with_padding : count};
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

BM_INLINE void pool(const bm_pool_options *shape, const bm_op_task *task, pool_kind kind) {
    const bm_pool_options copy = *shape, *options = &copy; // the compiler knows that no store changes a copy
    const uint8_t *input = task->inputs[0];
    uint8_t *output = task->output;
    const int64_t *sizes = shape->extents.input, *outputs = shape->extents.output;
    const int64_t pixel_bytes = shape->channels * bm_dtype_bytes(options->type);
    const int64_t pitches[3] = {sizes[1] * sizes[2] * pixel_bytes, sizes[2] * pixel_bytes, pixel_bytes};
    const uint8_t *input_end = input + shape->extents.batch * sizes[0] * pitches[0];
    window at;
    for (int axis = 0; axis < 3; axis++)
        at.steps[axis] = bm_min(options->window.dilation[axis], sizes[axis]) * pitches[axis];

    for (int64_t pixel = task->first, end = task->end; pixel < end;) {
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

static void max_floats(const void *fields, const bm_op_task *task) { pool(fields, task, MAX_FLOATS); }
static void max_bytes(const void *fields, const bm_op_task *task) { pool(fields, task, MAX_BYTES); }
static void average_floats(const void *fields, const bm_op_task *task) { pool(fields, task, AVERAGE_FLOATS); }
static void average_bytes(const void *fields, const bm_op_task *task) { pool(fields, task, AVERAGE_BYTES); }
static void average_bytes_wide(const void *fields, const bm_op_task *task) { pool(fields, task, AVERAGE_BYTES_WIDE); }

BM_PLANNER(bm_pool_plan, bm_pool_options) {
    if (options->type != BM_F32 && options->type != BM_U8 && options->type != BM_I8)
        return bm_fail(BM_INVALID, "pooling takes float32, uint8 or int8, not type %d", options->type);
    // On Skylake, which is what AVX-512 without VNNI means, a pixel that fits a few narrower vectors is up to a third
    // faster in those.
    const int64_t channels = options->channels, pixel_bytes = channels * bm_dtype_bytes(options->type);
    const bool is_narrow = pixel_bytes < 32 || (pixel_bytes <= 96 && pixel_bytes % 32 == 0);
    if (is_narrow && bm_isas[isa].dot_depth == 2 && bm_isas[isa].narrower != isa)
        return bm_pool_plan(bm_isas[isa].narrower, options, created);

    bm_operator op = {.units = channels ? options->extents.batch : 0};
    double taps = 1;
    for (int axis = 0; axis < 3; axis++) {
        op.units *= options->extents.output[axis];
        taps *= bm_min(options->window.kernel[axis], options->extents.input[axis]);
    }
    if (options->type == BM_F32)
        op.task = options->average ? average_floats : max_floats;
    else
        op.task = !options->average ? max_bytes : taps * 255 > INT32_MAX ? average_bytes_wide : average_bytes;
    op.cycles = taps * op.units * bm_divide_up(options->average ? 4 * channels : pixel_bytes, 32);
    op.work = taps * op.units * bm_round_up(channels, WIDEST_VECTOR);
    return bm_plan_operator(&op, options, sizeof *options, created);
}
