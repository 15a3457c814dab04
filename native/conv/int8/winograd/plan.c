#include "conv/int8/winograd/plan.h"

#include "conv/int8/dense/dense.h"
#include "conv/int8/plan.h"
#include "conv/int8/winograd/winograd.h"
#include "runtime/threads/bands.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

enum { TILE_PATCHES = 6, LEAST_PATCHES = 18, MOST_PATCHES = 96 };
enum { WEIGHT_PATCHES = 4 }; // fetching and transforming a block's weights takes as long as so many patches
enum { INPUT_PLANES_BYTES = 512 << 10, WEIGHT_PLANE_BYTES = 16 << 10 };

// A task is some blocks of output channels for one band of patches. With dilation, a patch's outputs lie that far
// apart.
typedef struct {
    bm_band_plan cut; // a unit is a patch
    const bm_conv_layout *layout;
    bm_extents extents;
    bm_winograd_planes planes; // without the pointers, which each task sets
    int64_t lines, columns;    // of patches
    int64_t patches;
    uint8_t padding[]; // one group's channels of a pixel outside the input
} winograd_plan;

static int64_t patches_along(const bm_conv_layout *layout, const bm_extents *extents, int axis) {
    const int64_t outputs = extents->output[axis], dilation = layout->shape.window.dilation[axis];
    return outputs / dilation / 2 * dilation + bm_min(outputs % (2 * dilation), dilation);
}

static int64_t first_output(int64_t patch, int64_t dilation) { return patch + patch / dilation * dilation; }

// Transforms a patch's inputs, from channel `first_input` on, into place `index` of the planes, unless those are NULL.
static bm_patch take_patch(const winograd_plan *plan, const bm_band *band, const bm_winograd_planes *planes,
                           int64_t index, int64_t first_input) {
    const int64_t patch = band->number * plan->cut.units + index;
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
            pixels[tap] =
                inside ? (const uint8_t *)band->inputs[0] + pixel * shape->in_channels + first_input : plan->padding;
        }
        BM_PICK_KERNELS(bm_winograd, plan->layout->isa)
            ->transform_inputs(planes, index, slice, pixels, bm_unsigned_shift(plan->layout->input_type));
    }
    return (bm_patch){((sheet * outputs[1] + y) * outputs[2] + x) * shape->out_channels,
                      1 + (y + dilation[1] < outputs[1]), 1 + (x + dilation[2] < outputs[2])};
}

static int64_t patches_in(const winograd_plan *plan, const bm_band *band) {
    return bm_min(plan->cut.units, plan->patches - band->number * plan->cut.units);
}

static void prepare(const bm_band_plan *cut, const bm_band *band, int64_t first, int64_t end) {
    const winograd_plan *plan = (const winograd_plan *)cut;
    bm_winograd_planes planes = plan->planes;
    planes.inputs = band->prepared;
    for (int64_t i = first; i < bm_min(end, patches_in(plan, band)); i++) take_patch(plan, band, &planes, i, 0);
}

static void compute(const bm_band_plan *cut, const bm_band *band, int64_t first_block, int64_t end_block) {
    const winograd_plan *plan = (const winograd_plan *)cut;
    const bm_conv_layout *layout = plan->layout;
    bm_winograd_planes planes = plan->planes;
    planes.inputs = band->prepared;
    planes.weights = band->scratch + BM_PLANES * planes.input_plane;
    planes.products = planes.weights + BM_PLANES * planes.weight_plane;
    const void *residual = layout->epilogue.has_residual ? band->inputs[1] : NULL;
    bm_patch patches[MOST_PATCHES];
    for (int64_t index = first_block, taken_input = -1; index < end_block; index++) {
        const bm_block block = bm_dense_block(layout, index);
        bm_conv_job job = bm_conv_block_job(layout, index, &block, 0, residual, band->output);
        job.pixels = patches_in(plan, band);
        for (int64_t i = 0; taken_input != block.first_input && i < job.pixels; i++)
            patches[i] = take_patch(plan, band, cut->prepare ? NULL : &planes, i, block.first_input);
        taken_input = block.first_input;
        job.output_offsets = (const int64_t[]){0, layout->shape.window.dilation[2] * job.output_pitch};
        BM_PICK_KERNELS(bm_winograd, layout->isa)->convolve(&planes, &job, block.vectors, patches);
    }
}

// ---- Planning

static int64_t plane_depth(const bm_conv_layout *layout) {
    return layout->shape.window.kernel[0] * bm_group_inputs(layout);
}

static int64_t count_patches(const bm_conv_layout *layout, const bm_extents *extents) {
    return extents->batch * extents->output[0] * patches_along(layout, extents, 1) * patches_along(layout, extents, 2);
}

// The transformed inputs of a band should stay in L2, but it must be long enough to repay transforming the weights.
static int64_t longest_band(const bm_conv_layout *layout) {
    const int64_t fitting = INPUT_PLANES_BYTES / (2 * BM_PLANES * plane_depth(layout));
    return bm_clamp(fitting / TILE_PATCHES * TILE_PATCHES, LEAST_PATCHES, MOST_PATCHES);
}

// The whole layer's cost, transforms included, counted in dot products of one vector.
static double winograd_cost(const bm_conv_layout *layout, const bm_extents *extents) {
    const double patches = count_patches(layout, extents), steps = plane_depth(layout) / 2;
    const double vectors = (double)(layout->bytes - layout->weights_at) / layout->vector_bytes;
    const double bands = bm_divide_up(count_patches(layout, extents), longest_band(layout));
    const double taking =
        layout->shape.window.kernel[0] * (60 + 40 * bm_divide_up(bm_group_inputs(layout), 2 * layout->lanes));
    return vectors * (patches * (BM_PLANES * steps + 50) + bands * 30 * steps) +
           patches * layout->shape.groups * taking;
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
    bm_band_plan *cut = &plan->cut;
    const int threads = cut->threads = bm_threads_for(cycles);
    int64_t bands = bm_divide_up(plan->patches, longest_band(layout));
    if (bm_shares_bands(threads, bands)) {
        const bm_band_costs costs = {bm_divide_up(plan->patches, TILE_PATCHES), longest_band(layout) / TILE_PATCHES,
                                     layout->blocks, (double)WEIGHT_PATCHES / TILE_PATCHES, .tile_cost = 0.25};
        bands = bm_divide_up(costs.tiles, bm_choose_band(&costs, threads));
    } else if (bands > 1 || layout->blocks < threads) {
        bands = bm_round_up(bands, threads);
    }
    cut->units = bm_round_up(bm_divide_up(plan->patches, bands), TILE_PATCHES);
    cut->bands = bm_divide_up(plan->patches, cut->units), cut->blocks = layout->blocks, cut->compute = compute;
    // Each group has inputs of its own, and the transform of less than a vector writes into the next patch.
    if (bm_shares_bands(threads, cut->bands) && layout->shape.groups == 1 && layout->blocks > 1 &&
        bm_group_inputs(layout) >= 2 * layout->lanes)
        cut->prepare = prepare;
    const int64_t tasks = cut->prepare ? bm_small_tasks_for(threads, cycles) : threads;
    cut->parts = bm_min(layout->blocks, bm_divide_up(tasks, cut->bands));
}

bm_status bm_winograd_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    const bm_conv_shape *shape = &layout->shape;
    const int64_t channels = bm_group_inputs(layout), depth = plane_depth(layout);
    winograd_plan *plan = bm_plan_create(sizeof *plan + channels, bm_run_bands);
    if (!plan) return BM_NO_MEMORY;
    memset(plan->padding, layout->input_zero ^ bm_unsigned_shift(layout->input_type), channels);
    plan->layout = layout;
    plan->extents = *extents;
    plan->lines = patches_along(layout, extents, 1);
    plan->columns = patches_along(layout, extents, 2);
    plan->patches = count_patches(layout, extents);
    cut_into_tasks(plan, winograd_cost(layout, extents));

    const int64_t parts = bm_divide_up(2 * depth * layout->slots, WEIGHT_PLANE_BYTES),
                  weight_steps = bm_round_up(bm_divide_up(depth / 2, parts), 2);
    plan->planes = (bm_winograd_planes){
        .input_plane = plane_bytes(2 * plan->cut.units * depth),
        .weight_plane = plane_bytes(4 * weight_steps * layout->slots),
        .product_plane = plane_bytes(4 * plan->cut.units * layout->slots),
        .slices = shape->window.kernel[0],
        .channels = channels,
        .patch_bytes = 2 * depth,
        .weight_steps = weight_steps,
        .byte_weights = layout->algorithm == BM_DENSE_OUTLIERS,
        .line_pitch = shape->window.dilation[1] * extents->output[2] * shape->out_channels,
    };
    plan->cut.worker_bytes =
        BM_PLANES * (plan->planes.input_plane + plan->planes.weight_plane + plan->planes.product_plane);
    plan->cut.base.cost.scratch_bytes = plan->cut.threads * plan->cut.worker_bytes;
    plan->cut.base.cost.work = 9.0 * depth * shape->out_channels * extents->batch * extents->output[0] *
                               extents->output[1] * extents->output[2];
    *created = &plan->cut.base;
    return BM_OK;
}
