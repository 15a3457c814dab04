#include "base/plan.h"
#include "base/status.h"
#include "conv/float/layout.h"
#include "ops/recurrent/recurrent.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_ROWS_IN_A_TASK = 24,    // enough to repay reading the weights, and few enough for their sums to stay in cache
    LEAST_WORK_IN_A_STEP = 4096, // what a step costs in any case, so that the limit on work also bounds tiny layers
};

// A task is some rows in one direction. If there is only one, the threads share the strips of each step instead.
typedef struct {
    bm_plan base;
    bm_recurrent_options options;
    bm_matrix matrix;
    const bm_float_layout *packed; // or NULL, if the weights are an input
    const bm_gemm_kernel *product;
    const bm_cell_kernels *cells;
    int64_t gates, extras;      // of `hidden` floats each, for one direction
    int64_t strips, all_strips; // the difference is the third gate of a BM_CELL_GRU, which has a product of its own
    int64_t groups, sum_pitch, worker_bytes, weight_bytes;
    int threads, step_threads;
} recurrent_plan;

typedef struct {
    const recurrent_plan *plan;
    const float *projected, *extra, *first_hidden, *first_cell;
    const int32_t *lengths;
    float *outputs, *hidden, *cell;
    bm_columns weights;
    uint8_t *scratch;
} recurrent_call;

// The product of one step. It goes by strips of BM_WIDEST_TILE columns.
typedef struct {
    const recurrent_plan *plan;
    bm_gemm_job job; // for all strips of the direction
    int64_t first_strip, strips;
    bool backwards;
} step_product;

static void multiply_share(const void *context, int64_t share, int worker) {
    (void)worker;
    const step_product *step = context;
    const int64_t shares = step->plan->step_threads, first = bm_part_start(step->strips, shares, share),
                  end = bm_part_start(step->strips, shares, share + 1);
    bm_gemm_job job = step->job;
    for (int64_t done = 0; done < end - first; done++) {
        const int64_t column = (step->first_strip + (step->backwards ? end - 1 - done : first + done)) * BM_WIDEST_TILE;
        job.columns = bm_some_columns(step->job.columns, column, column + BM_WIDEST_TILE);
        job.outputs.first = step->job.outputs.first + column;
        step->plan->product->multiply(&job);
    }
}

static void multiply(step_product *step, bm_rows states, uint8_t *converted, int64_t first_strip, int64_t end_strip) {
    const recurrent_plan *plan = step->plan;
    step->job.rows = states;
    if (plan->product->convert) {
        plan->product->convert(&(bm_conversion){&plan->matrix, states, converted, .pitch = plan->matrix.row_bytes});
        step->job.rows = bm_rows_of(converted, states.count, plan->matrix.row_bytes, states.length);
    }
    step->first_strip = first_strip, step->strips = end_strip - first_strip;
    if (plan->step_threads == 1)
        multiply_share(step, 0, 0);
    else
        bm_parallel_for(plan->step_threads, plan->step_threads, multiply_share, step);
}

// The rows of one task. A length is read once, since its array is the caller's.
typedef struct {
    const recurrent_call *call;
    int64_t direction, first_row, rows;
    int64_t lengths[MOST_ROWS_IN_A_TASK];
    float *sums, *reset_states;
} row_group;

// Sets the first states, and zeroes the outputs past each row's end. Returns the longest length.
static int64_t start_rows(row_group *group) {
    const recurrent_call *call = group->call;
    const bm_recurrent_options *options = &call->plan->options;
    const int64_t units = options->hidden, pitch = options->directions * units, own = group->direction * units;
    int64_t longest = 0;
    for (int64_t index = 0; index < group->rows; index++) {
        const int64_t row = group->first_row + index, at = row * pitch + own;
        const int64_t length = call->lengths ? bm_clamp(call->lengths[row], 0, options->steps) : options->steps;
        group->lengths[index] = length, longest = bm_max(longest, length);
        memcpy(call->hidden + at, call->first_hidden + (options->shares_hidden ? own : at), units * sizeof(float));
        memcpy(call->cell + at, call->first_cell + (options->shares_cell ? own : at), units * sizeof(float));
        for (int64_t step = length; step < options->steps; step++)
            memset(call->outputs + (row * options->steps + step) * pitch + own, 0, units * sizeof(float));
    }
    return longest;
}

// Runs the kernel on each row that has not ended. Its output is that step's, unless it `resets`.
static void update_rows(const row_group *group, int64_t step, bool resets) {
    const recurrent_call *call = group->call;
    const recurrent_plan *plan = call->plan;
    const bm_recurrent_options *options = &plan->options;
    const int64_t units = options->hidden, direction = group->direction;
    const int64_t candidate_at = options->cell == BM_CELL_GRU ? plan->strips * BM_WIDEST_TILE : 2 * units;
    for (int64_t index = 0; index < group->rows; index++) {
        if (step >= group->lengths[index]) continue;
        const int64_t row = group->first_row + index, state = (row * options->directions + direction) * units;
        const int64_t time = options->is_reversed[direction] ? group->lengths[index] - 1 - step : step;
        const int64_t at = ((row * options->steps + time) * options->directions + direction) * units;
        const float *sums = group->sums + index * plan->sum_pitch;
        const bm_cell_job job = {
            .options = options,
            .activations = options->activations[direction],
            .projected = call->projected + at * plan->gates,
            .sums = sums,
            .extra = call->extra + direction * plan->extras * units,
            .candidate_sums = plan->gates == 3 ? sums + candidate_at : NULL,
            .hidden = call->hidden + state,
            .cell = call->cell + state,
            .output = resets ? group->reset_states + index * units : call->outputs + at,
        };
        (resets ? plan->cells->reset : plan->cells->update[options->cell])(&job);
    }
}

static void run_task(const void *context, int64_t task, int worker) {
    const recurrent_call *call = context;
    const recurrent_plan *plan = call->plan;
    const bm_recurrent_options *options = &plan->options;
    const int64_t units = options->hidden, part = task % plan->groups;
    row_group group = {.call = call, .direction = task / plan->groups};
    group.first_row = bm_part_start(options->rows, plan->groups, part);
    group.rows = bm_part_start(options->rows, plan->groups, part + 1) - group.first_row;
    uint8_t *converted = call->scratch + worker * plan->worker_bytes;
    group.sums = (float *)(converted + group.rows * plan->matrix.row_bytes);
    group.reset_states = memset(group.sums + group.rows * plan->sum_pitch, 0, group.rows * units * sizeof(float));
    const bm_rows states = bm_rows_of(call->hidden + (group.first_row * options->directions + group.direction) * units,
                                      group.rows, 4 * options->directions * units, units);
    const int64_t first_column = group.direction * plan->sum_pitch;
    step_product product = {
        plan, .job = {.matrix = &plan->matrix,
                      .columns = bm_some_columns(call->weights, first_column, first_column + plan->sum_pitch),
                      .outputs = {.first = group.sums, .pitch = plan->sum_pitch},
                      .is_cached = true}};
    for (int64_t step = 0, longest = start_rows(&group); step < longest; step++) {
        product.backwards = step % 2; // so that a step starts with the weights that are still in the nearest cache
        multiply(&product, states, converted, 0, plan->strips);
        if (options->cell == BM_CELL_GRU) {
            update_rows(&group, step, true);
            multiply(&product, bm_rows_of(group.reset_states, group.rows, 4 * units, units), converted, plan->strips,
                     plan->all_strips);
        }
        update_rows(&group, step, false);
    }
}

// Weights that are data are packed for each run, at the start of the scratch.
static bm_columns weights_of(const recurrent_plan *plan, const void *given, void *scratch) {
    if (plan->packed) return bm_columns_of_group(plan->packed, 0);
    bm_matrix matrix = plan->matrix;
    plan->product->pack(&matrix, &(bm_weights){.values = (void *)given, matrix.depth, 1}, matrix.columns, scratch);
    return bm_packed_columns(&matrix, scratch, matrix.columns);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const recurrent_plan *plan = (const recurrent_plan *)base;
    const bm_recurrent_options *options = &plan->options;
    const recurrent_call call = {
        .plan = plan,
        .projected = inputs[0],
        .extra = inputs[1],
        .first_hidden = inputs[2],
        .first_cell = inputs[3],
        .lengths = options->has_lengths ? inputs[4] : NULL,
        .weights = weights_of(plan, plan->packed ? NULL : inputs[4 + options->has_lengths], scratch),
        .outputs = output,
        .hidden = (float *)((uint8_t *)output + options->hidden_at),
        .cell = (float *)((uint8_t *)output + options->cell_at),
        .scratch = (uint8_t *)scratch + plan->weight_bytes,
    };
    for (int64_t row = 0; call.lengths && row < options->rows; row++)
        if (call.lengths[row] < 0 || call.lengths[row] > options->steps)
            return bm_fail(BM_INVALID, "sequence_lens[%" PRId64 "] is %d; it must be 0 to %" PRId64, row,
                           call.lengths[row], options->steps);
    bm_parallel_for(plan->groups * options->directions, plan->threads, run_task, &call);
    return BM_OK;
}

static bm_status check(const bm_recurrent_options *options) {
    if ((unsigned)options->cell >= BM_CELL_COUNT) return bm_fail(BM_INVALID, "there is no cell %d", options->cell);
    if (options->directions < 1 || options->directions > 2)
        return bm_fail(BM_INVALID, "there cannot be %d directions", options->directions);
    for (int i = 0; i < 6; i++) {
        const bm_gate_function function = options->activations[i / 3][i % 3].function;
        if ((unsigned)function >= BM_GATE_COUNT) return bm_fail(BM_INVALID, "there is no activation %d", function);
    }
    return BM_OK;
}

bm_status bm_recurrent_plan(bm_isa isa, const bm_recurrent_options *options, const void *packed, bm_plan **created) {
    if (check(options)) return BM_INVALID;
    recurrent_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->options = *options;
    plan->cells = BM_PICK_KERNELS(bm_cells, isa);
    const int64_t units = options->hidden, rows = options->rows, apart = options->cell == BM_CELL_GRU;
    plan->gates = options->cell == BM_CELL_RNN ? 1 : options->cell == BM_CELL_LSTM ? 4 : 3;
    plan->extras = options->cell == BM_CELL_LSTM ? 3 : 1;
    plan->strips = bm_divide_up((plan->gates - apart) * units, BM_WIDEST_TILE);
    plan->all_strips = plan->strips + bm_divide_up(apart * units, BM_WIDEST_TILE);
    plan->sum_pitch = plan->all_strips * BM_WIDEST_TILE;
    plan->packed = packed;
    plan->matrix = packed ? plan->packed->matrix
                          : (bm_matrix){.groups = 1, .depth = units, .columns = options->directions * plan->sum_pitch};
    plan->product = packed ? bm_kernel_of(&plan->matrix) : bm_choose_kernel(&plan->matrix, isa);
    plan->weight_bytes = packed ? 0 : bm_packed_bytes(&plan->matrix, plan->matrix.columns);

    const double step_work = (double)plan->sum_pitch * units + LEAST_WORK_IN_A_STEP;
    plan->base.cost.work = step_work * rows * options->steps * options->directions;
    const int threads = bm_threads_for(plan->base.cost.work / 16);
    const int64_t to_share = bm_min(rows, bm_divide_up(threads, options->directions));
    plan->groups = bm_max(bm_divide_up(rows, MOST_ROWS_IN_A_TASK), to_share);
    plan->threads = bm_clamp(plan->groups * options->directions, 1, threads);
    plan->step_threads = plan->threads == 1 ? bm_min(bm_threads_for(step_work * rows / 8), plan->strips) : 1;
    const int64_t group_rows = bm_divide_up(rows, bm_max(plan->groups, 1));
    plan->worker_bytes =
        bm_round_up(group_rows * (plan->matrix.row_bytes + 4 * (plan->sum_pitch + units)), BM_CACHE_LINE);
    plan->base.cost.scratch_bytes = plan->weight_bytes + plan->threads * plan->worker_bytes;
    *created = &plan->base;
    return BM_OK;
}
