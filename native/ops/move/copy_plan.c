// Transposes, slices, joins and pads: each is a list of strided pieces, which the caller works out.
#include "ops/move/copy.h"

#include "ops/operator.h"

#include <stdlib.h>

typedef struct {
    const bm_copy_kernels *kernels;
    int count;
    bm_copy_piece pieces[]; // simplified, and none of them empty
} copy_plan;

// The indices into all axes but the last.
static int64_t rows_of(const bm_copy_piece *piece) {
    int64_t rows = 1;
    for (int axis = 0; axis < piece->rank - 1; axis++) rows *= piece->shape[axis];
    return rows;
}

static void copy_rows(const copy_plan *plan, const bm_copy_piece *piece, const bm_op_task *task) {
    const int64_t count = rows_of(piece), end = bm_part_start(count, task->count, task->number + 1);
    int64_t row = bm_part_start(count, task->count, task->number);
    int row_axis = piece->rank - 2;
    int64_t index[BM_MAX_RANK], rest = row;
    for (int axis = row_axis; axis >= 0; rest /= piece->shape[axis--]) index[axis] = rest % piece->shape[axis];
    while (row < end) {
        int64_t from = piece->from, to = piece->to, rows = bm_min(end - row, piece->shape[row_axis] - index[row_axis]);
        for (int axis = 0; axis <= row_axis; axis++)
            from += index[axis] * piece->from_strides[axis], to += index[axis] * piece->to_strides[axis];
        plan->kernels->rows(piece, (const uint8_t *)task->inputs[piece->input] + from, (uint8_t *)task->output + to,
                            rows);
        row += rows, index[row_axis] = 0;
        for (int axis = row_axis - 1; axis >= 0 && ++index[axis] == piece->shape[axis]; axis--) index[axis] = 0;
    }
}

// A thread takes the same share of every piece, and so writes whole rows of a join.
static void copy_share(const void *fields, const bm_op_task *task) {
    const copy_plan *plan = fields;
    for (int i = 0; i < plan->count; i++) copy_rows(plan, &plan->pieces[i], task);
}

typedef struct {
    int64_t size, from_stride, to_stride;
} copy_axis;

// The fewest loops that visit the same elements in the same order, and how many those are.
static int merge_axes(const bm_copy_piece *piece, copy_axis *axes) {
    int rank = 0;
    for (int i = 0; i < piece->rank; i++) {
        copy_axis axis = {piece->shape[i], piece->from_strides[i], piece->to_strides[i]};
        if (axis.size == 1) continue;
        if (rank && axes[rank - 1].from_stride == axis.from_stride * axis.size &&
            axes[rank - 1].to_stride == axis.to_stride * axis.size)
            axis.size *= axes[--rank].size;
        axes[rank++] = axis;
    }
    return rank;
}

// The same copy as the kernel takes it: with the largest unit, and at least the two axes that it loops over itself.
// For example, [2, 1, 3] floats with strides [16, 12, 4] and [12, 12, 4] become [1, 2] units of 12 bytes.
static bm_copy_piece simplified(const bm_copy_piece *piece) {
    bm_copy_piece result = {.input = piece->input, .unit = piece->unit, .from = piece->from, .to = piece->to};
    copy_axis axes[BM_MAX_RANK];
    int rank = merge_axes(piece, axes);
    if (rank && axes[rank - 1].from_stride == piece->unit && axes[rank - 1].to_stride == piece->unit)
        result.unit *= axes[--rank].size;
    // In a transpose, let the kernel's two loops be the axes along which the source and the target run.
    for (int i = 0; i < rank - 2; i++) {
        const copy_axis axis = axes[i];
        if (axis.from_stride == result.unit) axes[i] = axes[i + 1], axes[i + 1] = axis;
    }
    for (; result.rank < 2 - rank; result.rank++) result.shape[result.rank] = 1;
    for (int i = 0; i < rank; i++, result.rank++) {
        result.shape[result.rank] = axes[i].size;
        result.from_strides[result.rank] = axes[i].from_stride;
        result.to_strides[result.rank] = axes[i].to_stride;
    }
    return result;
}

static bool is_empty(const bm_copy_piece *piece) {
    for (int axis = 0; axis < piece->rank; axis++)
        if (!piece->shape[axis]) return true;
    return false;
}

bm_status bm_copy_plan(bm_isa isa, const bm_copy_piece *pieces, int count, bm_plan **created) {
    copy_plan *plan = malloc(sizeof *plan + count * sizeof *pieces);
    if (!plan) return bm_fail(BM_NO_MEMORY, "no memory to plan a copy of %d pieces", count);
    *plan = (copy_plan){.kernels = BM_PICK_KERNELS(bm_copy_kernels, isa)};
    bm_operator op = {.task = copy_share, .one_task_per_thread = true};
    for (const bm_copy_piece *given = pieces; given < pieces + count; given++) {
        if (is_empty(given)) continue;
        bm_copy_piece *piece = &plan->pieces[plan->count++];
        *piece = simplified(given);
        const double moves = (double)rows_of(piece) * piece->shape[piece->rank - 1];
        op.units = bm_max(op.units, rows_of(piece));
        op.work += moves * piece->unit;
        op.cycles += moves * (0.5 + piece->unit / 16.0);
    }
    const bm_status status = bm_plan_operator(&op, plan, sizeof *plan + plan->count * sizeof *pieces, created);
    free(plan);
    return status;
}
