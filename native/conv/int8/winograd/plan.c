#include "conv/int8/winograd/plan.h"

#include "base/plan.h"
#include "conv/int8/dense/dense.h"
#include "conv/int8/plan.h"
#include "conv/int8/winograd/winograd.h"
#include "runtime/threads/bands.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

enum { TILE_PATCHES = 6, LEAST_PATCHES = 18, MOST_PATCHES = 96 };
enum { WEIGHT_PATCHES = 4 }; // fetching and transforming a block's weights takes as long as so many patches
enum { INPUT_PLANES_BYTES = 512 << 10, WEIGHT_PLANE_BYTES = 16 << 10 };

// A task is some blocks of output channels for one run of patches. With dilation, a patch's outputs lie that far apart.
typedef struct {
    bm_plan base;
    const bm_conv_layout *layout;
    bm_extents extents;
    bm_winograd_planes planes; // without the pointers, which each task sets
    int64_t lines, columns;    // of patches
    int64_t patches, run_patches, runs, block_parts, worker_bytes;
    int64_t pieces; // in which a first loop transforms each run's inputs (runtime/threads/bands.h), or 0
    int threads;
    uint8_t padding[]; // one group's channels of a pixel outside the input
} winograd_plan;

typedef struct {
    const winograd_plan *plan;
    const uint8_t *input, *residual;
    uint8_t *output, *scratch;
} winograd_run;

static int64_t patches_along(const bm_conv_layout *layout, const bm_extents *extents, int axis) {
    const int64_t outputs = extents->output[axis], dilation = layout->shape.window.dilation[axis];
    return outputs / dilation / 2 * dilation + bm_min(outputs % (2 * dilation), dilation);
}

static int64_t first_output(int64_t patch, int64_t dilation) { return patch + patch / dilation * dilation; }

// Transforms a patch's inputs, from channel `first_input` on, into place `index` of the planes, unless those are NULL.
static bm_patch take_patch(const winograd_run *run, const bm_winograd_planes *planes, int64_t patch, int64_t index,
                           int64_t first_input) {
    const winograd_plan *plan = run->plan;
    const bm_conv_shape *shape = &plan->layout->shape;
    const int64_t *dilation = shape->window.dilation, *inputs = plan->extents.input, *outputs = plan->extents.output,
                  *pad = plan->extents.pad;
    const int64_t sheet = patch / plan->columns / plan->lines, x = first_output(patch % plan->columns, dilation[2]),
                  y = first_output(patch / plan->columns % plan->lines, dilation[1]);
    const int64_t image = sheet / outputs[0], first_z = sheet % outputs[0] * shape->window.stride[0] - pad[0];
    for (int64_t slice = 0; planes && slice < planes->slices; slice++) {
        const uint64_t z = first_z + slice * dilation[0];
        const uint8_t *pixels[BM_PLANES];
        BM_UNROLLED (tap, BM_PLANES) {
            const uint64_t line = y - pad[1] + tap / BM_PATCH_SIDE * dilation[1],
                           column = x - pad[2] + tap % BM_PATCH_SIDE * dilation[2];
            const uint64_t pixel = ((image * inputs[0] + z) * inputs[1] + line) * inputs[2] + column;
            const bool inside = z < (uint64_t)inputs[0] && line < (uint64_t)inputs[1] && column < (uint64_t)inputs[2];
            pixels[tap] = inside ? run->input + pixel * shape->in_channels + first_input : plan->padding;
        }
        BM_PICK_KERNELS(bm_winograd, plan->layout->isa)
            ->transform_inputs(planes, index, slice, pixels, bm_unsigned_shift(plan->layout->input_type));
    }
    return (bm_patch){((sheet * outputs[1] + y) * outputs[2] + x) * shape->out_channels,
                      1 + (y + dilation[1] < outputs[1]), 1 + (x + dilation[2] < outputs[2])};
}

static void transform_piece(const void *context, int64_t task, int worker) {
    (void)worker;
    const winograd_run *run = context;
    const winograd_plan *plan = run->plan;
    const int64_t number = task / plan->pieces, piece = task % plan->pieces, first = number * plan->run_patches;
    const int64_t count = bm_min(plan->run_patches, plan->patches - first);
    bm_winograd_planes planes = plan->planes;
    planes.inputs = run->scratch + number * plan->worker_bytes;
    for (int64_t i = bm_part_start(count, plan->pieces, piece); i < bm_part_start(count, plan->pieces, piece + 1); i++)
        take_patch(run, &planes, first + i, i, 0);
}

static void run_task(const void *context, int64_t task, int worker) {
    const winograd_run *run = context;
    const winograd_plan *plan = run->plan;
    const bm_conv_layout *layout = plan->layout;
    bm_winograd_planes planes = plan->planes;
    planes.inputs = run->scratch + worker * plan->worker_bytes;
    planes.weights = planes.inputs + BM_PLANES * planes.input_plane;
    planes.products = planes.weights + BM_PLANES * planes.weight_plane;
    if (plan->pieces) planes.inputs = run->scratch + task / plan->block_parts * plan->worker_bytes;

    const int64_t first = task / plan->block_parts * plan->run_patches, part = task % plan->block_parts;
    const int64_t count = bm_min(plan->run_patches, plan->patches - first),
                  end = bm_part_start(layout->blocks, plan->block_parts, part + 1);
    bm_patch patches[MOST_PATCHES];
    int64_t taken_input = -1;
    for (int64_t index = bm_part_start(layout->blocks, plan->block_parts, part); index < end; index++) {
        const bm_block block = bm_dense_block(layout, index);
        for (int64_t i = 0; taken_input != block.first_input && i < count; i++)
            patches[i] = take_patch(run, plan->pieces ? NULL : &planes, first + i, i, block.first_input);
        taken_input = block.first_input;
        bm_conv_job job = bm_conv_block_job(layout, index, &block, 0, run->residual, run->output);
        job.pixels = count;
        job.output_offsets = (const int64_t[]){0, layout->shape.window.dilation[2] * job.output_pitch};
        BM_PICK_KERNELS(bm_winograd, layout->isa)->convolve(&planes, &job, block.vectors, patches);
    }
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const winograd_plan *plan = (const winograd_plan *)base;
    const void *residual = plan->layout->epilogue.has_residual ? inputs[1] : NULL;
    const winograd_run call = {plan, inputs[0], residual, output, scratch};
    bm_parallel_for(plan->runs * plan->pieces, plan->threads, transform_piece, &call);
    bm_parallel_for(plan->runs * plan->block_parts, plan->threads, run_task, &call);
    return BM_OK;
}

// ---- Planning

static int64_t plane_depth(const bm_conv_layout *layout) {
    return layout->shape.window.kernel[0] * bm_group_inputs(layout);
}

static int64_t count_patches(const bm_conv_layout *layout, const bm_extents *extents) {
    return extents->batch * extents->output[0] * patches_along(layout, extents, 1) * patches_along(layout, extents, 2);
}

// The transformed inputs of a run should stay in L2, but it must be long enough to repay transforming the weights.
static int64_t longest_run(const bm_conv_layout *layout) {
    const int64_t fitting = INPUT_PLANES_BYTES / (2 * BM_PLANES * plane_depth(layout));
    return bm_clamp(fitting / TILE_PATCHES * TILE_PATCHES, LEAST_PATCHES, MOST_PATCHES);
}

// The whole layer's cost, transforms included, counted in dot products of one vector.
static double winograd_cost(const bm_conv_layout *layout, const bm_extents *extents) {
    const double patches = count_patches(layout, extents), steps = plane_depth(layout) / 2;
    const double vectors = (double)(layout->bytes - layout->weights_at) / layout->vector_bytes;
    const double runs = bm_divide_up(count_patches(layout, extents), longest_run(layout));
    const double taking =
        layout->shape.window.kernel[0] * (60 + 40 * bm_divide_up(bm_group_inputs(layout), 2 * layout->lanes));
    return vectors * (patches * (BM_PLANES * steps + 50) + runs * 30 * steps) + patches * layout->shape.groups * taking;
}

bool bm_winograd_suits(const bm_conv_layout *layout) {
    const bm_window *window = &layout->shape.window;
    for (int axis = 1; axis < 3; axis++)
        if (window->kernel[axis] != 3 || window->stride[axis] != 1) return false;
    // It multiplies words, which would lose to a dot product of bytes, and it cannot read the repeats of dense_pairs.
    return (layout->depth == 2 || layout->algorithm == BM_DENSE_OUTLIERS) && bm_group_inputs(layout) % 2 == 0 &&
           plane_depth(layout) <= BM_WINOGRAD_MOST_DEPTH &&
           layout->largest_weight_sum * UINT8_MAX <= BM_WINOGRAD_LARGEST_SUM;
}

bool bm_winograd_pays(const bm_conv_layout *layout, const bm_extents *extents) {
    if (!bm_winograd_suits(layout)) return false;
    const double pixels = (double)extents->batch * extents->output[0] * extents->output[1] * extents->output[2];
    const double step_cost = layout->algorithm == BM_DENSE_OUTLIERS ? 1.3 : 1; // typical, in dot products of words
    return winograd_cost(layout, extents) <
           0.9 * step_cost * pixels * (layout->bytes - layout->weights_at) / (4 * layout->lanes);
}

// An odd number of cache lines apart, the planes do not all compete for the same few sets of the cache.
static int64_t plane_bytes(int64_t used) { return bm_round_up(used, 2 * BM_CACHE_LINE) + BM_CACHE_LINE; }

// Threads share out the patches, or where those are few, the blocks.
static void cut_into_tasks(winograd_plan *plan, double cycles) {
    const bm_conv_layout *layout = plan->layout;
    const int threads = plan->threads;
    int64_t runs = bm_divide_up(plan->patches, longest_run(layout));
    if (bm_shares_bands(threads, runs)) {
        const bm_band_costs costs = {bm_divide_up(plan->patches, TILE_PATCHES), longest_run(layout) / TILE_PATCHES,
                                     layout->blocks, (double)WEIGHT_PATCHES / TILE_PATCHES, .tile_cost = 0.25};
        runs = bm_divide_up(costs.tiles, bm_choose_band(&costs, threads));
    } else if (runs > 1 || layout->blocks < threads) {
        runs = bm_round_up(runs, threads);
    }
    plan->run_patches = bm_round_up(bm_divide_up(plan->patches, runs), TILE_PATCHES);
    plan->runs = bm_divide_up(plan->patches, plan->run_patches);
    // Each group has inputs of its own, and the transform of less than a vector writes into the next patch.
    if (bm_shares_bands(threads, plan->runs) && layout->shape.groups == 1 && layout->blocks > 1 &&
        bm_group_inputs(layout) >= 2 * layout->lanes)
        plan->pieces = bm_min(plan->run_patches, bm_divide_up(bm_tasks_for(threads), plan->runs));
    const int64_t tasks = plan->pieces ? bm_small_tasks_for(threads, cycles) : threads;
    plan->block_parts = bm_min(layout->blocks, bm_divide_up(tasks, plan->runs));
}

bm_status bm_winograd_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    const bm_conv_shape *shape = &layout->shape;
    const int64_t channels = bm_group_inputs(layout), depth = plane_depth(layout);
    winograd_plan *plan = bm_plan_create(sizeof *plan + channels, run);
    if (!plan) return BM_NO_MEMORY;
    memset(plan->padding, layout->input_zero ^ bm_unsigned_shift(layout->input_type), channels);
    plan->layout = layout;
    plan->extents = *extents;
    plan->lines = patches_along(layout, extents, 1);
    plan->columns = patches_along(layout, extents, 2);
    plan->patches = count_patches(layout, extents);
    const double cycles = winograd_cost(layout, extents);
    plan->threads = bm_threads_for(cycles);
    cut_into_tasks(plan, cycles);

    const int64_t parts = bm_divide_up(2 * depth * layout->slots, WEIGHT_PLANE_BYTES),
                  weight_steps = bm_round_up(bm_divide_up(depth / 2, parts), 2);
    plan->planes = (bm_winograd_planes){
        .input_plane = plane_bytes(2 * plan->run_patches * depth),
        .weight_plane = plane_bytes(4 * weight_steps * layout->slots),
        .product_plane = plane_bytes(4 * plan->run_patches * layout->slots),
        .slices = shape->window.kernel[0],
        .channels = channels,
        .patch_bytes = 2 * depth,
        .weight_steps = weight_steps,
        .byte_weights = layout->algorithm == BM_DENSE_OUTLIERS,
        .line_pitch = shape->window.dilation[1] * extents->output[2] * shape->out_channels,
    };
    plan->worker_bytes =
        BM_PLANES * (plan->planes.input_plane + plan->planes.weight_plane + plan->planes.product_plane);
    plan->base.cost.scratch_bytes = plan->threads * plan->worker_bytes;
    plan->base.cost.work = 9.0 * depth * shape->out_channels * extents->batch * extents->output[0] *
                           extents->output[1] * extents->output[2];
    *created = &plan->base;
    return BM_OK;
}
