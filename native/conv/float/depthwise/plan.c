// A task is some consecutive tiles, counted along a line of the output, then over its lines.
#include "base/plan.h"
#include "conv/float/depthwise/depthwise.h"
#include "conv/float/plans.h"
#include "conv/staging/blocks.h"
#include "runtime/threads/thread_pool.h"

#include <string.h>

enum { LEAST_WORK_PER_CYCLE = 4 };

typedef struct {
    bm_plan base;
    const bm_float_layout *layout;
    bm_float_depthwise_kernel *kernel;
    bm_outputs outputs;
    bm_window window;
    bm_extents extents;
    int64_t runs_per_row, run_pixels, pixel_step; // the last is in input pixels, between those of a run
    int64_t columns, line_tiles, tiles, tasks, worker_bytes, zeros_bytes;
    int64_t first_inner, end_inner; // the whole tiles of a line that reach neither end of it, which share one list
    int64_t tile_step;
    int threads;
} depthwise_plan;

typedef struct {
    const depthwise_plan *plan;
    const float *x;
    bm_outputs outputs;
    uint8_t *scratch; // zeros, and then each worker's list of pixels
} depthwise_call;

// Lists the runs of the kernel row that lies on `line`, which is NULL in the padding. Returns the end of the list.
static const float **list_row(const depthwise_call *call, const float *line, int64_t left, const float **pixels) {
    const depthwise_plan *plan = call->plan;
    const uint64_t width = line ? plan->extents.input[2] : 0;
    const int64_t channels = plan->layout->matrix.columns, count = plan->run_pixels, step = plan->pixel_step;
    for (int64_t run = 0; run < plan->runs_per_row; run++, left += plan->window.dilation[2])
        for (int64_t i = 0, column = left; i < count; i++, column += step)
            *pixels++ = (uint64_t)column < width ? line + column * channels : (const float *)call->scratch;
    return pixels;
}

// Tiles [first, end) of one line of the output.
static void run_line(const depthwise_call *call, int64_t line, int64_t first, int64_t end, const float **pixels) {
    const depthwise_plan *plan = call->plan;
    const bm_window *window = &plan->window;
    const int64_t *input = plan->extents.input, *output = plan->extents.output, *pad = plan->extents.pad;
    const int64_t channels = plan->layout->matrix.columns, sheet = line / output[1], image = sheet / output[0];
    const int64_t front = sheet % output[0] * window->stride[0] - pad[0],
                  top = line % output[1] * window->stride[1] - pad[1];
    for (int64_t tile = first, tiles; tile < end; tile += tiles) {
        tiles = tile >= plan->first_inner ? bm_max(1, bm_min(end, plan->end_inner) - tile) : 1;
        const int64_t column = tile * plan->columns;
        const int64_t left = column * window->stride[2] - pad[2];
        const float **listed = pixels, *last_line = call->x;
        for (int64_t i = 0, z = front; i < window->kernel[0]; i++, z += window->dilation[0])
            for (int64_t j = 0, y = top; j < window->kernel[1]; j++, y += window->dilation[1]) {
                const bool inside = (uint64_t)z < (uint64_t)input[0] && (uint64_t)y < (uint64_t)input[1];
                if (inside) last_line = call->x + ((image * input[0] + z) * input[1] + y) * input[2] * channels;
                listed = list_row(call, inside ? last_line : NULL, left, listed);
            }
        plan->kernel(&(bm_float_depthwise_job){
            .layout = plan->layout,
            .pixels = pixels,
            .runs = window->kernel[0] * window->kernel[1] * plan->runs_per_row,
            .tiles = tiles,
            .tile_step = plan->tile_step,
            .columns = bm_min(plan->columns, output[2] - column),
            .next = last_line + bm_clamp(left + plan->run_pixels, 0, input[2]) * channels,
            .outputs = bm_outputs_from(call->outputs, line * output[2] + column, 0),
        });
    }
}

static void run_task(const void *context, int64_t task, int worker) {
    const depthwise_call *call = context;
    const depthwise_plan *plan = call->plan;
    const float **pixels = (const float **)(call->scratch + plan->zeros_bytes + worker * plan->worker_bytes);
    const int64_t first = bm_part_start(plan->tiles, plan->tasks, task),
                  end = bm_part_start(plan->tiles, plan->tasks, task + 1);
    for (int64_t line = first / plan->line_tiles, start; (start = line * plan->line_tiles) < end; line++)
        run_line(call, line, bm_max(first - start, 0), bm_min(end - start, plan->line_tiles), pixels);
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const depthwise_plan *plan = (const depthwise_plan *)base;
    if (!plan->tiles) return BM_OK;
    depthwise_call call = {plan, inputs[0], plan->outputs, scratch};
    call.outputs.first = output, call.outputs.addend = plan->outputs.epilogue.addend ? inputs[1] : NULL;
    memset(scratch, 0, plan->zeros_bytes);
    bm_parallel_for(plan->tasks, plan->threads, run_task, &call);
    return BM_OK;
}

// A signal that comes as an image one pixel wide would fill one column of each tile, so it is turned on its side.
static void drop_last_axis_if_unused(bm_window *window, bm_extents *extents) {
    if (window->kernel[2] > 1 || extents->input[2] != 1 || extents->output[2] != 1 || extents->pad[2]) return;
    int64_t *fields[] = {window->kernel, window->stride,  window->dilation,
                         extents->input, extents->output, extents->pad};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        const int64_t unused = fields[i][2];
        fields[i][2] = fields[i][1], fields[i][1] = unused;
    }
}

static void find_inner_tiles(depthwise_plan *plan) {
    const bm_window *window = &plan->window;
    const bm_extents *extents = &plan->extents;
    const int64_t step = plan->columns * window->stride[2], channels = plan->layout->matrix.columns;
    const int64_t span = step - window->stride[2] + (window->kernel[2] - 1) * window->dilation[2] + 1;
    const int64_t room = extents->pad[2] + extents->input[2] - span;
    plan->first_inner = bm_divide_up(extents->pad[2], step);
    plan->end_inner = room < 0 ? 0 : bm_min(room / step + 1, extents->output[2] / plan->columns);
    const int64_t further = bm_max(0, plan->end_inner - plan->first_inner - 1);
    plan->tile_step = further ? step * channels : 0;
    // A line that lies in the padding moves along its zeros as any other line does along its pixels.
    bool pads_lines = false;
    for (int axis = 0; axis < 2; axis++) {
        const int64_t last =
            (extents->output[axis] - 1) * window->stride[axis] + (window->kernel[axis] - 1) * window->dilation[axis];
        pads_lines |= extents->pad[axis] || last >= extents->input[axis];
    }
    plan->zeros_bytes = bm_round_up(4 * (channels + pads_lines * further * plan->tile_step), BM_CACHE_LINE);
}

bm_status bm_float_depthwise_plan(const bm_float_layout *layout, const bm_extents *extents,
                                  const bm_joined_input *input, const bm_float_epilogue *epilogue, bm_plan **created) {
    (void)input;
    depthwise_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->layout = layout, plan->outputs = bm_outputs_of(layout, epilogue);
    plan->window = layout->options.shape.window, plan->extents = *extents;
    drop_last_axis_if_unused(&plan->window, &plan->extents);
    const int64_t *output = plan->extents.output, lines = extents->batch * output[0] * output[1];
    const bool eight = bm_round_up(output[2], 8) <= bm_round_up(output[2], 7);
    plan->columns = 7 + eight;
    plan->line_tiles = bm_divide_up(output[2], plan->columns);
    plan->tiles = lines * plan->line_tiles;

    const bm_float_depthwise_kernels *kernels = BM_PICK_KERNELS(bm_float_depthwise, layout->header.isa);
    const int64_t taps = plan->window.kernel[2], stride = plan->window.stride[2];
    if (plan->window.dilation[2] == 1 && taps <= BM_MOST_RUN_TAPS && stride <= 2 &&
        kernels->tiles[taps][stride][eight]) {
        plan->kernel = kernels->tiles[taps][stride][eight];
        plan->runs_per_row = 1, plan->run_pixels = (plan->columns - 1) * stride + taps, plan->pixel_step = 1;
    } else {
        plan->kernel = kernels->tiles[1][1][eight];
        plan->runs_per_row = taps, plan->run_pixels = plan->columns, plan->pixel_step = stride;
    }

    const double cycles = plan->tiles * plan->columns * layout->matrix.row_cycles,
                 products = (double)lines * output[2] * layout->matrix.columns * layout->matrix.depth;
    plan->threads = bm_threads_for(cycles);
    plan->tasks = bm_min(plan->tiles, bm_tasks_for(plan->threads));
    find_inner_tiles(plan);
    const int64_t listed = layout->matrix.depth / taps * plan->runs_per_row * plan->run_pixels;
    plan->worker_bytes = bm_round_up(listed * sizeof(float *), BM_CACHE_LINE);
    plan->base.cost.scratch_bytes = plan->zeros_bytes + plan->threads * plan->worker_bytes;
    // A server limits a request's time by limiting its work, so channels too few to fill a vector must count as more.
    plan->base.cost.work = products > LEAST_WORK_PER_CYCLE * cycles ? products : LEAST_WORK_PER_CYCLE * cycles;
    *created = &plan->base;
    return BM_OK;
}
