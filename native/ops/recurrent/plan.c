#include "base/operator.h"
#include "conv/float/layout.h"
#include "ops/recurrent/recurrent.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>
#include <string.h>

enum {
    MOST_GROUP_ROWS = 24,        // enough to repay reading the weights, and few enough for their sums to stay in cache
    LEAST_WORK_IN_A_STEP = 4096, // what a step costs in any case, so that the limit on work also bounds tiny layers
};

// A unit of work is some rows in one direction. If there is only one, the threads share the strips of each step
// instead.
typedef struct {
    bm_recurrent_options options;
    bm_matrix matrix;
    const bm_gemm_kernel *product;
    const bm_cell_kernels *cells;
    int64_t gates, extras;      // of `hidden` floats each, for one direction
    int64_t strips, all_strips; // the difference is the third gate of a BM_CELL_GRU, which has a product of its own
    int64_t groups, sum_pitch;
    int step_threads;
} recurrent_plan;

enum { PROJECTED, EXTRA, FIRST_HIDDEN, FIRST_CELL, LENGTHS }; // the inputs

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
        job.columns = step->job.columns;
        bm_keep_columns(&job.columns, column, column + BM_WIDEST_TILE);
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

// The rows of one unit. A length is read once, since its array is the caller's.
typedef struct {
    const recurrent_plan *plan;
    const bm_op_task *task;
    int64_t direction, first_row, rows;
    int64_t lengths[MOST_GROUP_ROWS];
    float *sums, *reset_states;
} row_group;

// Where one of the group's rows has its output for a step. The two after the last are its hidden and its cell state.
static float *output_at(const row_group *group, int64_t index, int64_t step) {
    const bm_recurrent_options *options = &group->plan->options;
    const int64_t place = (group->first_row + index) * (options->steps + 2) + step;
    return (float *)group->task->output + (place * options->directions + group->direction) * options->hidden;
}

// Sets the first states, and zeroes the outputs past each row's end. Returns the longest length.
static int64_t start_rows(row_group *group) {
    const bm_recurrent_options *options = &group->plan->options;
    const void *const *inputs = group->task->inputs;
    const int32_t *lengths = options->has_lengths ? inputs[LENGTHS] : NULL;
    const int64_t bytes = options->hidden * sizeof(float);
    int64_t longest = 0;
    for (int64_t index = 0; index < group->rows; index++) {
        const int64_t row = group->first_row + index;
        const int64_t length = lengths ? bm_clamp(lengths[row], 0, options->steps) : options->steps;
        group->lengths[index] = length, longest = bm_max(longest, length);
        for (int state = 0; state < 2; state++) {
            const int64_t first = (options->shared[state] ? 0 : row * options->directions) + group->direction;
            memcpy(output_at(group, index, options->steps + state),
                   (const uint8_t *)inputs[FIRST_HIDDEN + state] + first * bytes, bytes);
        }
        for (int64_t step = length; step < options->steps; step++) memset(output_at(group, index, step), 0, bytes);
    }
    return longest;
}

// Runs the kernel on each row that has not ended. Its output is that step's, unless it `resets`.
static void update_rows(const row_group *group, int64_t step, bool resets) {
    const recurrent_plan *plan = group->plan;
    const bm_recurrent_options *options = &plan->options;
    const int64_t units = options->hidden, direction = group->direction;
    const int64_t candidate_at = options->cell == BM_CELL_GRU ? plan->strips * BM_WIDEST_TILE : 2 * units;
    for (int64_t index = 0; index < group->rows; index++) {
        if (step >= group->lengths[index]) continue;
        const int64_t row = group->first_row + index;
        const int64_t time = options->is_reversed[direction] ? group->lengths[index] - 1 - step : step;
        const int64_t at = ((row * options->steps + time) * options->directions + direction) * units;
        const float *sums = group->sums + index * plan->sum_pitch;
        const bm_cell_job job = {
            .options = options,
            .activations = options->activations[direction],
            .projected = (const float *)group->task->inputs[PROJECTED] + at * plan->gates,
            .sums = sums,
            .extra = (const float *)group->task->inputs[EXTRA] + direction * plan->extras * units,
            .candidate_sums = plan->gates == 3 ? sums + candidate_at : NULL,
            .hidden = output_at(group, index, options->steps),
            .cell = output_at(group, index, options->steps + 1),
            .output = resets ? group->reset_states + index * units : output_at(group, index, time),
        };
        (resets ? plan->cells->reset : plan->cells->update[options->cell])(&job);
    }
}

static void run_rows(const void *fields, const bm_op_task *task, int64_t unit) {
    const recurrent_plan *plan = fields;
    const bm_recurrent_options *options = &plan->options;
    const int64_t units = options->hidden, part = unit % plan->groups;
    row_group group = {plan, task, .direction = unit / plan->groups};
    group.first_row = bm_part_start(options->rows, plan->groups, part);
    group.rows = bm_part_start(options->rows, plan->groups, part + 1) - group.first_row;
    uint8_t *converted = task->thread_scratch;
    group.sums = (float *)(converted + group.rows * plan->matrix.row_bytes);
    group.reset_states = memset(group.sums + group.rows * plan->sum_pitch, 0, group.rows * units * sizeof(float));
    const int64_t row_bytes = 4 * (options->steps + 2) * options->directions * units;
    const bm_rows states = bm_rows_of(output_at(&group, 0, options->steps), group.rows, row_bytes, units);
    const bm_columns weights = options->packed ? bm_columns_of_group(options->packed, 0)
                                               : bm_packed_columns(&plan->matrix, task->scratch, plan->matrix.columns);
    const int64_t first_column = group.direction * plan->sum_pitch;
    step_product product = {plan,
                            .job = {.matrix = &plan->matrix,
                                    .columns = bm_some_columns(weights, first_column, first_column + plan->sum_pitch),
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

// Checks the lengths, and packs weights that are data into the scratch.
static bm_status start(const void *fields, const bm_op_task *call) {
    const recurrent_plan *plan = fields;
    const bm_recurrent_options *options = &plan->options;
    const int32_t *lengths = options->has_lengths ? call->inputs[LENGTHS] : NULL;
    for (int64_t row = 0; lengths && row < options->rows; row++)
        if (lengths[row] < 0 || lengths[row] > options->steps)
            return bm_fail(BM_INVALID, "sequence_lens[%" PRId64 "] is %d; it must be 0 to %" PRId64, row, lengths[row],
                           options->steps);
    if (options->packed) return BM_OK;
    bm_matrix matrix = plan->matrix;
    const bm_weights given = {.values = (void *)call->inputs[LENGTHS + options->has_lengths], matrix.depth, 1};
    plan->product->pack(&matrix, &given, matrix.columns, call->scratch);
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

BM_PLANNER(bm_recurrent_plan, bm_recurrent_options) {
    if (check(options)) return BM_INVALID;
    recurrent_plan *plan = &(recurrent_plan){*options, .cells = BM_PICK_KERNELS(bm_cells, isa)};
    const int64_t units = options->hidden, rows = options->rows, apart = options->cell == BM_CELL_GRU;
    plan->gates = options->cell == BM_CELL_RNN ? 1 : options->cell == BM_CELL_LSTM ? 4 : 3;
    plan->extras = options->cell == BM_CELL_LSTM ? 3 : 1;
    plan->strips = bm_divide_up((plan->gates - apart) * units, BM_WIDEST_TILE);
    plan->all_strips = plan->strips + bm_divide_up(apart * units, BM_WIDEST_TILE);
    plan->sum_pitch = plan->all_strips * BM_WIDEST_TILE;
    const bm_float_layout *packed = options->packed;
    plan->matrix = packed ? packed->matrix
                          : (bm_matrix){.groups = 1, .depth = units, .columns = options->directions * plan->sum_pitch};
    plan->product = packed ? bm_kernel_of(&plan->matrix) : bm_choose_kernel(&plan->matrix, isa);

    const double step_work = (double)plan->sum_pitch * units + LEAST_WORK_IN_A_STEP;
    bm_operator op = {
        .start = start, .unit = run_rows, .work = step_work * rows * options->steps * options->directions};
    const int threads = bm_threads_for(op.cycles = op.work / 16);
    plan->groups =
        bm_max(bm_divide_up(rows, MOST_GROUP_ROWS), bm_min(rows, bm_divide_up(threads, options->directions)));
    op.units = plan->groups * options->directions;
    plan->step_threads = op.units == 1 ? bm_min(bm_threads_for(step_work * rows / 8), plan->strips) : 1;
    op.scratch_bytes = packed ? 0 : bm_packed_bytes(&plan->matrix, plan->matrix.columns);
    op.thread_scratch_bytes =
        bm_divide_up(rows, bm_max(plan->groups, 1)) * (plan->matrix.row_bytes + 4 * (plan->sum_pitch + units));
    return bm_plan_operator(&op, plan, sizeof *plan, created);
}
