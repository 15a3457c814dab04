// Resizing along two axes, called rows and columns. Each input row that is needed is resized along its columns, once,
// and those rows are blended. Each lane is one channel of one pixel, and taps are added in order, so the width of a
// vector changes no result.
//
// The taps are found in each run, in scratch: that takes far less time than using them, lets a region be data, and
// keeps a plan small however large an output the request asks for.
#include "base/dtype.h"
#include "base/operator.h"
#include "ops/map/conversions.h"
#include "ops/resize/taps.h"
#include "simd/simd.h"

// Rows in scratch are followed by this much room, so that whole vectors can move whatever a pixel's size.
enum { SLACK_FLOATS = 16 };

BM_INLINE void pick_small(const uint8_t *from, const int64_t *sources, int64_t pixels, int bytes, uint8_t *to) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < pixels; i++)
        memcpy(to + i * bytes, from + sources[i] * bytes, bytes);
}

// Pixel i of `to` is pixel sources[i] of `from`.
static void pick(const uint8_t *from, const int64_t *sources, int64_t pixels, int64_t bytes, uint8_t *to) {
    if (bytes <= 8) {
#define PICK(n) pick_small(from, sources, pixels, n, to)
        BM_WITH_CONSTANT(bytes, 8, PICK);
        return;
    }
    for (int64_t i = 0; i < pixels; i++, to += bytes) {
        const uint8_t *pixel = from + sources[i] * bytes;
        if (bytes < VECTOR_BYTES) {
            vi_store_bytes(to, vi_load_bytes(pixel, bytes), bytes);
            continue;
        }
        for (int64_t at = 0; at < bytes - VECTOR_BYTES; at += VECTOR_BYTES) vi_store(to + at, vi_load(pixel + at));
        vi_store(to + bytes - VECTOR_BYTES, vi_load(pixel + bytes - VECTOR_BYTES));
    }
}

// Input elements as floats, in units of the output's scale.
static void widen(const bm_resize_options *options, const void *from, int64_t count, float *to) {
    if (options->input_type == BM_F32) {
        memcpy(to, from, 4 * count);
        vf_store(to + count, (vf){0}); // leftover denormals would be slow to multiply
        return;
    }
    const int shift = bm_unsigned_shift(options->input_type), zero = options->input_zero + shift;
    const float factor = options->factor;
    for (int64_t at = 0; at < count; at += LANES) {
        const uint8_t *bytes = (const uint8_t *)from + at;
        const vi loaded = count - at >= LANES ? vi_load_bytes(bytes, LANES) : vi_load_bytes(bytes, count - at);
        vf_store(to + at, vf_from_vi((vi_widen_u8(loaded) ^ shift) - zero) * factor);
    }
}

BM_INLINE void columns_of(bm_resize_taps taps, int64_t count, const float *from, int64_t pixels, int64_t channels,
                          float *to) {
    for (int64_t i = 0; i < pixels; i++, to += channels) {
        const float *pixel = from + taps.first[i] * channels, *weights = taps.weights + i * count;
        const vf first_weight = vf_splat(weights[0]), second_weight = vf_splat(weights[count > 1]);
        for (int64_t at = 0; at < channels; at += LANES) {
            vf sum = first_weight * vf_load(pixel + at);
            if (count > 1) sum += second_weight * vf_load(pixel + channels + at);
            for (int64_t k = 2; k < count; k++) sum += weights[k] * vf_load(pixel + k * channels + at);
            vf_store(to + at, sum);
        }
    }
}

// The same sums for a plane, whose pixels would fill only one lane.
BM_INLINE void single_columns_of(bm_resize_taps taps, int64_t count, const float *from, int64_t pixels, float *to) {
    for (int64_t i = 0; i < pixels; i++) {
        const float *pixel = from + taps.first[i], *weights = taps.weights + i * count;
        float sum = weights[0] * pixel[0];
        _Pragma("GCC unroll 4") for (int64_t k = 1; k < count; k++) sum += weights[k] * pixel[k];
        to[i] = sum;
    }
}

static void blend_columns(const bm_resize_taps *taps, const float *from, int64_t pixels, int64_t channels, float *to) {
    if (taps->count == 2 && channels == 1)
        single_columns_of(*taps, 2, from, pixels, to);
    else if (channels == 1)
        single_columns_of(*taps, taps->count, from, pixels, to);
    else if (taps->count == 2)
        columns_of(*taps, 2, from, pixels, channels, to);
    else
        columns_of(*taps, taps->count, from, pixels, channels, to);
}

BM_INLINE void rows_of(const bm_resize_options *options, bool as_bytes, const float *const *rows, const float *weights,
                       int64_t taps, int64_t count, void *to) {
    const float *first = rows[0], *second = rows[taps > 1];
    const vf first_weight = vf_splat(weights[0]), second_weight = vf_splat(weights[taps > 1]);
    const int zero = options->output_zero, low = -bm_unsigned_shift(options->output_type);
    for (int64_t at = 0; at < count; at += LANES) {
        vf sum = first_weight * vf_load(first + at);
        if (taps > 1) sum += second_weight * vf_load(second + at);
        for (int64_t k = 2; k < taps; k++) sum += weights[k] * vf_load(rows[k] + at);
        const vi result = as_bytes ? vi_narrow_to_bytes(vi_quantize(sum, zero, low)) : (vi)sum;
        const int size = as_bytes ? 1 : 4;
        if (count - at >= LANES)
            vi_store_bytes((uint8_t *)to + at * size, result, LANES * size);
        else
            vi_store_bytes((uint8_t *)to + at * size, result, (count - at) * size);
    }
}

static void blend_rows(const bm_resize_options *options, const float *const *rows, const float *weights, int64_t taps,
                       int64_t count, void *to) {
    const bool as_bytes = options->output_type != BM_F32;
    if (taps != 2)
        rows_of(options, as_bytes, rows, weights, taps, count, to);
    else if (as_bytes)
        rows_of(options, true, rows, weights, 2, count, to);
    else
        rows_of(options, false, rows, weights, 2, count, to);
}

// ---- The plan, whose tasks share the output rows

typedef struct {
    bm_resize_options options;
    int64_t row_taps, column_taps;
    int64_t held_bytes, widened_bytes; // in a thread's scratch
    bool reads_in_place;
} resize_plan;

typedef struct {
    const resize_plan *plan;
    bm_resize_taps rows, columns;
    const uint8_t *input;
    uint8_t *output;
} resize_run;

// A line is one position of all axes up to the columns. A row has `between` of them.
static int64_t line_bytes(const bm_resize_options *options, int64_t columns, bm_dtype type) {
    return columns * options->inner * bm_dtype_bytes(type);
}

static int64_t first_source(const resize_run *run, int64_t row) {
    const bm_resize_axis *axis = &run->plan->options.rows;
    return row / axis->output * axis->input + run->rows.first[row % axis->output];
}

static void pick_rows(const resize_run *run, int64_t start, int64_t end) {
    const bm_resize_options *options = &run->plan->options;
    const int64_t pixel = line_bytes(options, 1, options->input_type), lines = options->between;
    const int64_t from_line = options->columns.input * pixel, to_line = options->columns.output * pixel;
    for (int64_t row = start, previous = -1; row < end; row++) {
        const int64_t source = first_source(run, row);
        uint8_t *to = run->output + row * lines * to_line;
        if (source == previous)
            memcpy(to, to - lines * to_line, lines * to_line);
        else
            for (int64_t line = 0; line < lines; line++)
                pick(run->input + (source * lines + line) * from_line, run->columns.first, options->columns.output,
                     pixel, to + line * to_line);
        previous = source;
    }
}

static void resize_columns(const resize_run *run, int64_t source, float *widened, float *to) {
    const resize_plan *plan = run->plan;
    const bm_resize_options *options = &plan->options;
    const int64_t from_line = line_bytes(options, options->columns.input, options->input_type);
    for (int64_t line = 0; line < options->between; line++, to += options->columns.output * options->inner) {
        const void *from = run->input + (source * options->between + line) * from_line;
        if (!plan->reads_in_place) widen(options, from, options->columns.input * options->inner, widened);
        blend_columns(&run->columns, plan->reads_in_place ? from : widened, options->columns.output, options->inner,
                      to);
    }
}

// Input row i, resized along its columns, is held in slot i % taps for as long as output rows need it.
static void interpolate_rows(const resize_run *run, int64_t start, int64_t end, uint8_t *scratch) {
    const resize_plan *plan = run->plan;
    const bm_resize_options *options = &plan->options;
    const int64_t taps = plan->row_taps, count = options->between * options->columns.output * options->inner;
    uint8_t *slots = scratch + plan->widened_bytes;
    int64_t *held = (int64_t *)(slots + taps * plan->held_bytes);
    const float **rows = (const float **)(held + taps);
    for (int64_t k = 0; k < taps; k++) held[k] = -1;
    for (int64_t row = start; row < end; row++) {
        for (int64_t k = 0, source = first_source(run, row); k < taps; k++, source++) {
            const int64_t slot = source % taps;
            float *resized = (float *)(slots + slot * plan->held_bytes);
            if (held[slot] != source) resize_columns(run, source, (float *)scratch, resized);
            held[slot] = source, rows[k] = resized;
        }
        blend_rows(options, rows, run->rows.weights + row % options->rows.output * taps, taps, count,
                   run->output + row * count * bm_dtype_bytes(options->output_type));
    }
}

static void fill_outside(const resize_run *run, int64_t start, int64_t end) {
    const bm_resize_options *options = &run->plan->options;
    const int size = bm_dtype_bytes(options->output_type);
    uint8_t *to =
        run->output + start * options->between * line_bytes(options, options->columns.output, options->output_type);
    for (int64_t line = start * options->between; line < end * options->between; line++)
        for (int64_t column = 0; column < options->columns.output; column++, to += options->inner * size)
            if (run->rows.outside[line / options->between % options->rows.output] || run->columns.outside[column])
                for (int64_t i = 0; i < options->inner; i++) bm_write(options->output_type, to, i, options->fill);
}

static int64_t table_bytes(int64_t positions, int64_t taps) {
    return bm_round_up(positions * (sizeof(int64_t) + taps * sizeof(float) + sizeof(bool)), BM_CACHE_LINE);
}

static bm_resize_taps table_at(uint8_t *scratch, int64_t positions, int64_t count) {
    float *weights = (float *)(scratch + positions * sizeof(int64_t));
    return (bm_resize_taps){count, (int64_t *)scratch, weights, (bool *)(weights + positions * count)};
}

static resize_run run_of(const resize_plan *plan, const bm_op_task *task) {
    const int64_t rows = plan->options.rows.output, columns = plan->options.columns.output;
    uint8_t *row_table = task->scratch, *column_table = row_table + table_bytes(rows, plan->row_taps);
    return (resize_run){plan, table_at(row_table, rows, plan->row_taps),
                        table_at(column_table, columns, plan->column_taps), task->inputs[0], task->output};
}

static bm_status find_taps(const void *fields, const bm_op_task *call) {
    const resize_run run = run_of(fields, call);
    const bm_resize_options *options = &run.plan->options;
    const float *region = options->coordinates == BM_TF_CROP_AND_RESIZE ? call->inputs[1] : NULL;
    bm_resize_find_taps(options, &options->rows, region, &run.rows);
    bm_resize_find_taps(options, &options->columns, region, &run.columns);
    return BM_OK;
}

static void resize_rows(const void *fields, const bm_op_task *task) {
    const resize_run run = run_of(fields, task);
    if (run.plan->options.interpolation == BM_NEAREST)
        pick_rows(&run, task->first, task->end);
    else
        interpolate_rows(&run, task->first, task->end, task->thread_scratch);
    if (run.plan->options.coordinates == BM_TF_CROP_AND_RESIZE) fill_outside(&run, task->first, task->end);
}

static int64_t padded_row_bytes(int64_t floats) {
    return bm_round_up(sizeof(float) * (floats + SLACK_FLOATS), BM_CACHE_LINE);
}

static bm_status lay_out(resize_plan *plan, bm_operator *op) {
    const bm_resize_options *options = &plan->options;
    const bm_resize_axis *rows = &options->rows, *columns = &options->columns;
    const int64_t row_floats = options->between * columns->output * options->inner;
    plan->row_taps = bm_resize_tap_count(options, rows), plan->column_taps = bm_resize_tap_count(options, columns);
    if ((double)plan->row_taps * row_floats > 0x1p46)
        return bm_fail(BM_NO_MEMORY, "this resize would hold over 2^46 elements between its two passes");

    // In doubles, since one axis may shrink by as much as the other grows.
    const double sources = (double)options->outer * bm_min(rows->input, rows->output * plan->row_taps);
    const double vectors = (double)options->between * columns->output * bm_divide_up(options->inner, 8);
    op->cycles = sources * vectors * plan->column_taps + (double)op->units * row_floats * plan->row_taps / 8;
    const double table_taps = (double)rows->output * plan->row_taps + (double)columns->output * plan->column_taps;
    op->work = 8 * op->cycles + 64 * table_taps;

    if (options->interpolation != BM_NEAREST) {
        plan->reads_in_place = options->input_type == BM_F32 && options->inner % SLACK_FLOATS == 0;
        plan->widened_bytes = plan->reads_in_place ? 0 : padded_row_bytes(columns->input * options->inner);
        plan->held_bytes = padded_row_bytes(row_floats);
        const int64_t slot_bytes = plan->held_bytes + sizeof(int64_t) + sizeof(float *);
        op->thread_scratch_bytes = plan->widened_bytes + plan->row_taps * slot_bytes;
    }
    op->scratch_bytes = table_bytes(rows->output, plan->row_taps) + table_bytes(columns->output, plan->column_taps);
    return BM_OK;
}

BM_PLANNER(bm_resize_plan, bm_resize_options) {
    resize_plan plan = {.options = *options};
    // A lone axis with wide pixels does better as the rows, which threads can share and which need no scratch.
    if (options->rows.input == 1 && options->rows.output == 1 && options->between == 1 && options->inner >= 32)
        plan.options.rows = options->columns, plan.options.columns = options->rows;
    options = &plan.options;
    bm_operator op = {.start = find_taps, .task = resize_rows, .units = options->outer * options->rows.output};
    if (!op.units || !options->between || !options->columns.output || !options->inner)
        op = (bm_operator){0};
    else if (lay_out(&plan, &op))
        return BM_NO_MEMORY;
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
