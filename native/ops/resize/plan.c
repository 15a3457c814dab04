// Shares out the output rows of a resize. The taps are found in each run, in scratch: that takes far less time than
// using them, lets a region be data, and keeps a plan small however large an output the request asks for.
#include "ops/resize/resize.h"

#include "base/dtype.h"
#include "ops/operator.h"

#include <string.h>

typedef struct {
    bm_resize_options options;
    const bm_resize_kernels *kernels;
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
                run->plan->kernels->pick(run->input + (source * lines + line) * from_line, run->columns.first,
                                         options->columns.output, pixel, to + line * to_line);
        previous = source;
    }
}

static void resize_columns(const resize_run *run, int64_t source, float *widened, float *to) {
    const resize_plan *plan = run->plan;
    const bm_resize_options *options = &plan->options;
    const int64_t from_line = line_bytes(options, options->columns.input, options->input_type);
    for (int64_t line = 0; line < options->between; line++, to += options->columns.output * options->inner) {
        const void *from = run->input + (source * options->between + line) * from_line;
        if (!plan->reads_in_place)
            plan->kernels->widen(options, from, options->columns.input * options->inner, widened);
        plan->kernels->blend_columns(&run->columns, plan->reads_in_place ? from : widened, options->columns.output,
                                     options->inner, to);
    }
}

// Input row i, resized along its columns, is held in slot i % taps for as long as output rows need it.
static void blend_rows(const resize_run *run, int64_t start, int64_t end, uint8_t *scratch) {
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
        plan->kernels->blend_rows(options, rows, run->rows.weights + row % options->rows.output * taps, taps, count,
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
                for (int64_t i = 0; i < options->inner; i++) memcpy(to + i * size, &options->fill_bits, size);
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
        blend_rows(&run, task->first, task->end, task->thread_scratch);
    if (run.plan->options.coordinates == BM_TF_CROP_AND_RESIZE) fill_outside(&run, task->first, task->end);
}

static int64_t padded_row_bytes(int64_t floats) {
    return bm_round_up(sizeof(float) * (floats + BM_RESIZE_SLACK_FLOATS), BM_CACHE_LINE);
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
        plan->reads_in_place = options->input_type == BM_F32 && options->inner % BM_RESIZE_SLACK_FLOATS == 0;
        plan->widened_bytes = plan->reads_in_place ? 0 : padded_row_bytes(columns->input * options->inner);
        plan->held_bytes = padded_row_bytes(row_floats);
        const int64_t slot_bytes = plan->held_bytes + sizeof(int64_t) + sizeof(float *);
        op->thread_scratch_bytes = plan->widened_bytes + plan->row_taps * slot_bytes;
    }
    op->scratch_bytes = table_bytes(rows->output, plan->row_taps) + table_bytes(columns->output, plan->column_taps);
    return BM_OK;
}

bm_status bm_resize_plan(bm_isa isa, const bm_resize_options *given, bm_plan **created) {
    resize_plan plan = {.options = *given, .kernels = BM_PICK_KERNELS(bm_resize, isa)};
    bm_resize_options *options = &plan.options;
    // A lone axis with wide pixels does better as the rows, which threads can share and which need no scratch.
    if (options->rows.input == 1 && options->rows.output == 1 && options->between == 1 && options->inner >= 32)
        options->rows = given->columns, options->columns = given->rows;
    bm_operator op = {.start = find_taps, .task = resize_rows, .units = options->outer * options->rows.output};
    if (!op.units || !options->between || !options->columns.output || !options->inner)
        op = (bm_operator){0};
    else if (lay_out(&plan, &op))
        return BM_NO_MEMORY;
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
