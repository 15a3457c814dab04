// Shares out the output rows of a resize. The taps are found in each run, in scratch: that takes far less time than
// using them, lets a region be data, and keeps a plan small however large an output the request asks for.
#include "ops/resize/resize.h"

#include "base/dtype.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

typedef struct {
    bm_plan base;
    bm_resize_options options;
    const bm_resize_kernels *kernels;
    int64_t row_taps, column_taps, rows, tasks;
    int64_t held_bytes, widened_bytes, worker_bytes; // in scratch
    bool reads_in_place;
    int threads;
} resize_plan;

typedef struct {
    const resize_plan *plan;
    bm_resize_taps rows, columns;
    const uint8_t *input;
    uint8_t *output, *scratch;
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

static void run_task(const void *context, int64_t task, int worker) {
    const resize_run *run = context;
    const resize_plan *plan = run->plan;
    const int64_t start = bm_part_start(plan->rows, plan->tasks, task);
    const int64_t end = bm_part_start(plan->rows, plan->tasks, task + 1);
    if (plan->options.interpolation == BM_NEAREST)
        pick_rows(run, start, end);
    else
        blend_rows(run, start, end, run->scratch + worker * plan->worker_bytes);
    if (plan->options.coordinates == BM_TF_CROP_AND_RESIZE) fill_outside(run, start, end);
}

static int64_t table_bytes(int64_t positions, int64_t taps) {
    return bm_round_up(positions * (sizeof(int64_t) + taps * sizeof(float) + sizeof(bool)), BM_CACHE_LINE);
}

static bm_resize_taps take_table(uint8_t **scratch, int64_t positions, int64_t count) {
    int64_t *first = (int64_t *)*scratch;
    float *weights = (float *)(first + positions);
    *scratch += table_bytes(positions, count);
    return (bm_resize_taps){count, first, weights, (bool *)(weights + positions * count)};
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const resize_plan *plan = (const resize_plan *)base;
    const bm_resize_options *options = &plan->options;
    if (!plan->tasks) return BM_OK;
    resize_run run = {.plan = plan, .input = inputs[0], .output = output, .scratch = scratch};
    run.rows = take_table(&run.scratch, options->rows.output, plan->row_taps);
    run.columns = take_table(&run.scratch, options->columns.output, plan->column_taps);
    const float *region = options->coordinates == BM_TF_CROP_AND_RESIZE ? inputs[1] : NULL;
    bm_resize_find_taps(options, &options->rows, region, &run.rows);
    bm_resize_find_taps(options, &options->columns, region, &run.columns);
    bm_parallel_for(plan->tasks, plan->threads, run_task, &run);
    return BM_OK;
}

static int64_t padded_row_bytes(int64_t floats) {
    return bm_round_up(sizeof(float) * (floats + BM_RESIZE_SLACK_FLOATS), BM_CACHE_LINE);
}

static bm_status lay_out(resize_plan *plan) {
    const bm_resize_options *options = &plan->options;
    const bm_resize_axis *rows = &options->rows, *columns = &options->columns;
    const int64_t row_floats = options->between * columns->output * options->inner;
    plan->row_taps = bm_resize_tap_count(options, rows), plan->column_taps = bm_resize_tap_count(options, columns);
    if ((double)plan->row_taps * row_floats > 0x1p46)
        return bm_fail(BM_NO_MEMORY, "this resize would hold over 2^46 elements between its two passes");

    // In doubles, since one axis may shrink by as much as the other grows.
    const double sources = (double)options->outer * bm_min(rows->input, rows->output * plan->row_taps);
    const double vectors = (double)options->between * columns->output * bm_divide_up(options->inner, 8);
    const double cycles = sources * vectors * plan->column_taps + (double)plan->rows * row_floats * plan->row_taps / 8;
    const double table_taps = (double)rows->output * plan->row_taps + (double)columns->output * plan->column_taps;
    plan->base.cost.work = 8 * cycles + 64 * table_taps;
    plan->threads = bm_threads_for(cycles);
    plan->tasks = bm_min(plan->rows, bm_tasks_for(plan->threads));

    if (options->interpolation != BM_NEAREST) {
        plan->reads_in_place = options->input_type == BM_F32 && options->inner % BM_RESIZE_SLACK_FLOATS == 0;
        plan->widened_bytes = plan->reads_in_place ? 0 : padded_row_bytes(columns->input * options->inner);
        plan->held_bytes = padded_row_bytes(row_floats);
        const int64_t slot_bytes = plan->held_bytes + sizeof(int64_t) + sizeof(float *);
        plan->worker_bytes = bm_round_up(plan->widened_bytes + plan->row_taps * slot_bytes, BM_CACHE_LINE);
    }
    plan->base.cost.scratch_bytes = table_bytes(rows->output, plan->row_taps) +
                                    table_bytes(columns->output, plan->column_taps) +
                                    plan->threads * plan->worker_bytes;
    return BM_OK;
}

bm_status bm_resize_plan(bm_isa isa, const bm_resize_options *given, bm_plan **created) {
    resize_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    bm_resize_options *options = &plan->options;
    *options = *given;
    // A lone axis with wide pixels does better as the rows, which threads can share and which need no scratch.
    if (options->rows.input == 1 && options->rows.output == 1 && options->between == 1 && options->inner >= 32)
        options->rows = given->columns, options->columns = given->rows;
    plan->kernels = BM_PICK_KERNELS(bm_resize, isa);
    plan->rows = options->outer * options->rows.output;
    const bool is_empty = !plan->rows || !options->between || !options->columns.output || !options->inner;
    const bm_status status = is_empty ? BM_OK : lay_out(plan);
    if (status)
        bm_plan_destroy(&plan->base);
    else
        *created = &plan->base;
    return status;
}
