// The tile of depthwise_sliding and depthwise_balanced. It slides down the image one vector wide, so that each input
// row is interleaved once and serves every window that holds it. For a 3x3 window with no padding, input row 5 is
// multiplied by the last kernel row for output row 3, by the middle one for output row 4, and by the first for output
// row 5. So three outputs are open at a time, and each input row completes the oldest. Masked loads supply the padding,
// and nothing is staged.
#include "conv/int8/depthwise/interleave.h"

#if HAS_BYTE_MASKS

// Without VNNI there is only a 3x3 window, whose weights are balanced: see balance.c.
enum { MAX_SIZE = 7, DEPTH = 4, BALANCED = DOT_DEPTH == 2 };

typedef struct {
    int size, stride;
    bool straddles; // this vector holds the end of one pixel and the start of another, which lies further on
} geometry;

// A column of vectors on its way down.
typedef struct {
    const uint8_t *input; // at the first tap of row `row`, which may lie outside the image
    int64_t row, row_step, tap_step, gap;
    uint64_t rows;
    vmask inside[MAX_SIZE], past_gap[MAX_SIZE];
    vi flip, padding;
    vi above[DEPTH - 1]; // the last tap of the rows before, the nearest first
    const vi *weights, *inversions;
    vi sums[MAX_SIZE][MOST_TILE_VECTORS]; // of the outputs that are under way, the newest first
} column;

BM_INLINE int open_outputs(geometry shape) { return bm_divide_up(shape.size, shape.stride); }

// Few enough weights stay in registers.
BM_INLINE bool keeps_weights(geometry shape) { return shape.size <= DEPTH && !BALANCED; }

BM_INLINE vi load_tap(const column *at, int tap, geometry shape) {
    const uint8_t *input = at->input + tap * at->tap_step;
    const vi bytes = vi_load_adding_u8(input, at->inside[tap], at->flip, at->padding);
    return shape.straddles ? vi_load_adding_u8(input + at->gap, at->past_gap[tap], at->flip, bytes) : bytes;
}

// Adds the next input row to the `open` newest outputs. For the newest, it is kernel row `first_row`.
BM_INLINE void add_row(column *at, int first_row, int open, geometry shape) {
    BM_UNROLLED (quad, bm_divide_up(shape.size, DEPTH)) {
        const int count = bm_min(DEPTH, shape.size - quad * DEPTH);
        const bool stacked = quad && bm_stacks_last_column(shape.size);
        vi taps[DEPTH], operands[MOST_TILE_VECTORS];
        BM_UNROLLED (i, count) taps[i] = at->padding;
        if (__builtin_expect((uint64_t)at->row < at->rows, true))
            BM_UNROLLED (i, count) taps[i] = load_tap(at, quad * DEPTH + i, shape);
        if (BALANCED)
            BM_UNROLLED (i, count) taps[i] ^= at->inversions[i];
        // A lane's spare places take the taps above if stacked, or the middle tap if balanced. Else they weigh 0.
        BM_UNROLLED (i, DEPTH - count) taps[count + i] = stacked ? at->above[i] : taps[count - 1 - BALANCED];
        if (stacked)
            BM_UNROLLED (i, DEPTH - 1) at->above[i] = taps[i];
        interleave(operands, taps, DEPTH);
        if (!keeps_weights(shape)) BM_OPAQUE(at->weights);
        BM_UNROLLED (newer, open) {
            const int age = open - 1 - newer, row = first_row + age * shape.stride;
            if (row < 0 || (stacked && row % DEPTH)) continue;
            const vi *weights = at->weights + (quad * shape.size + (stacked ? row / DEPTH : row)) * MOST_TILE_VECTORS;
            BM_UNROLLED (v, MOST_TILE_VECTORS)
                at->sums[age][v] = BALANCED ? add_products(at->sums[age][v], operands[v], weights[v], PAIRS)
                                            : vi_dot(at->sums[age][v], operands[v], weights[v]);
        }
    }
    BM_UNROLLED (i, shape.stride) // the taps that no earlier window has read
        __builtin_prefetch(at->input + (shape.size - 1 - i) * at->tap_step + 2 * shape.stride * BM_CACHE_LINE);
    at->input += at->row_step;
    at->row++;
    BM_OPAQUE(at->input); // or GCC keeps a pointer for each tap, and runs out of registers
}

// Opens an output, and takes in `stride` rows. If that makes all outputs open, the oldest is then complete.
BM_INLINE void advance(const bm_conv_job *job, column *at, int open, geometry shape) {
    BM_UNROLLED (i, open - 1)
        BM_UNROLLED (v, MOST_TILE_VECTORS) at->sums[open - 1 - i][v] = at->sums[open - 2 - i][v];
    const int32_t *start = job->start;
    BM_OPAQUE(start);
    BM_UNROLLED (v, MOST_TILE_VECTORS) at->sums[0][v] = vi_load(start + v * LANES);
    BM_UNROLLED (i, shape.stride) {
        const int row = i + shape.size - open_outputs(shape) * shape.stride;
        if (row >= 0 || open > 1) add_row(at, row, open, shape);
    }
}

// Computes the vector at `*output`, and returns the place of the next.
BM_INLINE int64_t next_output(const bm_conv_job *job, column *at, int64_t *output, geometry shape, bool plain) {
    const int open = open_outputs(shape);
    advance(job, at, open, shape);
    // GCC would put these dot products off until the epilogue, and spill to keep their operands.
#ifdef HAS_X86_VECTORS
    if (!keeps_weights(shape))
        BM_UNROLLED (age, open)
            BM_UNROLLED (v, MOST_TILE_VECTORS) __asm__ volatile("" : "+v"(at->sums[age][v]));
#endif
    if (plain)
        finish_in_registers(job, at->sums + open - 1, 1, MOST_TILE_VECTORS, BM_BY_BLOCK, (bm_places){.first = *output});
    else
        finish_sums(job, at->sums + open - 1, 1, MOST_TILE_VECTORS, BM_BY_BLOCK, (bm_places){.first = *output}, true);
    *output += job->output_pitch;
    BM_OPAQUE(*output);
    return *output;
}

// For a vector that starts `offset` bytes into an input row: which of its bytes [low, high) lie within the row.
BM_INLINE vmask in_row(const bm_sliding_job *task, int64_t offset, int low, int high) {
    return vmask_of_bytes(bm_clamp(-offset, low, high), bm_clamp(task->row_bytes - offset, low, high));
}

// `first` counts bytes from the start of an input row to the first tap; `output` elements to the first result.
// The vector's first `split` bytes are of one pixel.
BM_INLINE void slide(const bm_sliding_job *task, const bm_conv_job *job, int64_t first, int split, int64_t output,
                     geometry shape, bool plain) {
    const int open = open_outputs(shape);
    column at;
    at.input = job->input + task->first_row * task->row_step + first;
    at.row = task->first_row, at.rows = task->rows, at.row_step = task->row_step, at.tap_step = task->tap_step;
    at.gap = task->gap;
    at.flip = vi_splat(task->flip_bytes), at.padding = vi_splat(task->padding_bytes);
    BM_UNROLLED (tap, shape.size) {
        const int64_t offset = first + tap * task->tap_step;
        at.inside[tap] = in_row(task, offset, 0, split);
        if (shape.straddles) at.past_gap[tap] = in_row(task, offset + task->gap, split, VECTOR_BYTES);
    }
    BM_UNROLLED (i, DEPTH - 1) at.above[i] = at.padding;
    at.weights = (const vi *)job->weights;
    at.inversions = (const vi *)(job->channel_arrays + BM_CHANNEL_ARRAYS * job->slots);
    vi kept[DEPTH * MOST_TILE_VECTORS]; // a copy, which the compiler knows that no store changes
    if (keeps_weights(shape)) {
        BM_UNROLLED (i, shape.size * MOST_TILE_VECTORS) kept[i] = at.weights[i];
        at.weights = kept;
    }
    BM_UNROLLED (earlier, open - 1) advance(job, &at, earlier + 1, shape);
    const int64_t end = output + job->pixels * job->output_pitch;
#define NEXT_OUTPUT next_output(job, &at, &output, shape, plain) < end
    // After a turn for each open output the sums are back in their first registers, with no moves.
    if (plain && open == 3 && shape.size == 3)
        while (NEXT_OUTPUT && NEXT_OUTPUT && NEXT_OUTPUT) continue;
    else
        while (NEXT_OUTPUT) continue;
}

// Columns go from left to right, so that each row is read and written in order.
BM_INLINE void all_columns(const bm_sliding_job *task, const bm_epilogue *epilogue, geometry shape, bool plain) {
    bm_conv_job job = task->job;
    job.epilogue = epilogue;
    job.wide_bias = !plain && epilogue->wide_bias;
    job.slots = MOST_TILE_VECTORS * LANES;
    int64_t first = task->first_tap;
    for (int64_t group = 0; group < task->row_elements; group += task->job.channels, first += task->job.pixel_step) {
        const int64_t channels = bm_min(task->job.channels, task->row_elements - group);
        job.weights = task->job.weights;
        job.channel_arrays = task->job.channel_arrays;
        int64_t start = first, pixel_end = task->pixel_bytes;
        for (int64_t channel = 0; channel < channels; channel += VECTOR_BYTES) {
            job.channels = bm_min(VECTOR_BYTES, channels - channel);
            job.start = job.channel_arrays + BM_START * job.slots;
            const bool gaps = bm_slides_over_gaps(shape.size, shape.stride) && task->gap;
            for (; gaps && pixel_end <= channel; pixel_end += task->pixel_bytes) start += task->gap;
            if (gaps && pixel_end < channel + job.channels)
                slide(task, &job, start + channel, pixel_end - channel, group + channel,
                      (geometry){shape.size, shape.stride, true}, plain);
            else
                slide(task, &job, start + channel, VECTOR_BYTES, group + channel, shape, plain);
            job.weights += bm_sliding_steps(shape.size) * MOST_TILE_VECTORS * VECTOR_BYTES;
            job.channel_arrays += (BM_CHANNEL_ARRAYS + BALANCED) * job.slots;
        }
    }
}

// Each output is finished alone, so the commonest epilogue gets a loop of its own, free of branches.
BM_INLINE void sliding(const bm_sliding_job *task, geometry shape) {
    bm_epilogue epilogue = *task->job.epilogue;
    if (!epilogue.in_registers || epilogue.has_residual || epilogue.has_float_bias || epilogue.wide_bias) {
        all_columns(task, task->job.epilogue, shape, false);
        return;
    }
    epilogue.has_residual = epilogue.has_float_bias = false; // now as constants
    all_columns(task, &epilogue, shape, true);
}

static void sliding_3_by_1(const bm_sliding_job *task) { sliding(task, (geometry){3, 1, false}); }
static void sliding_3_by_2(const bm_sliding_job *task) { sliding(task, (geometry){3, 2, false}); }
#if DOT_DEPTH == 4
static void sliding_5_by_1(const bm_sliding_job *task) { sliding(task, (geometry){5, 1, false}); }
static void sliding_5_by_2(const bm_sliding_job *task) { sliding(task, (geometry){5, 2, false}); }
static void sliding_7_by_1(const bm_sliding_job *task) { sliding(task, (geometry){7, 1, false}); }
static void sliding_7_by_2(const bm_sliding_job *task) { sliding(task, (geometry){7, 2, false}); }
#endif

const bm_sliding_kernels BM_FOR_THIS_ISA(bm_sliding) = {{
    [3] = {NULL, sliding_3_by_1, sliding_3_by_2},
#if DOT_DEPTH == 4
    [5] = {NULL, sliding_5_by_1, sliding_5_by_2},
    [7] = {NULL, sliding_7_by_1, sliding_7_by_2},
#endif
}};

#else
const bm_sliding_kernels BM_FOR_THIS_ISA(bm_sliding) = {0};
#endif
