// Plans the sliding depthwise tiles for one input shape. A task is some consecutive output rows of one image.
#include "conv/int8/depthwise/depthwise.h"

#include "base/dtype.h"
#include "base/plan.h"
#include "runtime/threads/thread_pool.h"

enum { TASK_ROWS = 28 };

// At a dilation of 2, the even output rows share their input rows, and so do the odd ones. Each phase slides alone.
typedef struct {
    bm_plan base;
    const bm_conv_layout *layout;
    bm_extents extents;
    int64_t phases, row_parts, tasks; // `row_parts` for each phase
    int threads;
} sliding_plan;

typedef struct {
    const sliding_plan *plan;
    const uint8_t *input, *residual;
    uint8_t *output;
} sliding_run;

static void run_task(const void *context, int64_t task, int worker) {
    (void)worker;
    const sliding_run *run = context;
    const sliding_plan *plan = run->plan;
    const bm_conv_layout *layout = plan->layout;
    const bm_window *window = &layout->shape.window;
    const bm_extents *extents = &plan->extents;
    const int64_t part = task % plan->row_parts, phase = task / plan->row_parts % plan->phases,
                  image = task / plan->row_parts / plan->phases;
    const int64_t outputs = bm_divide_up(extents->output[1] - phase, plan->phases);
    const int64_t first = bm_part_start(outputs, plan->row_parts, part),
                  end = bm_part_start(outputs, plan->row_parts, part + 1);
    if (first == end) return;

    const int64_t channels = layout->shape.out_channels, dilation = window->dilation[1];
    const int64_t row_bytes = extents->input[2] * channels, row_elements = extents->output[2] * channels;
    const int64_t output_row = phase + first * plan->phases, top = output_row * window->stride[1] - extents->pad[1];
    const int64_t input_phase = (top % dilation + dilation) % dilation;
    const int64_t at = (image * extents->output[1] + output_row) * row_elements;
    bm_sliding_kernel_for(layout)(&(bm_sliding_job){
        .job =
            {
                .input = run->input + (image * extents->input[1] + input_phase) * row_bytes,
                .pixels = end - first,
                .weights = (const uint8_t *)layout + layout->weights_at,
                .channel_arrays = (const int32_t *)((const uint8_t *)layout + layout->channel_arrays_at),
                .epilogue = &layout->epilogue,
                .output = run->output + at * bm_dtype_bytes(layout->epilogue.output_type),
                .residual = run->residual ? run->residual + at * bm_dtype_bytes(layout->epilogue.residual_type) : NULL,
                .output_pitch = plan->phases * row_elements,
                .channels = layout->fold * channels,
                .pixel_step = layout->fold * channels * window->stride[2],
            },
        .first_row = (top - input_phase) / dilation,
        .rows = bm_divide_up(extents->input[1] - input_phase, dilation),
        .row_step = dilation * row_bytes,
        .row_bytes = row_bytes,
        .row_elements = row_elements,
        .first_tap = -extents->pad[2] * channels,
        .tap_step = window->dilation[2] * channels,
        .pixel_bytes = channels,
        .gap = (window->stride[2] - 1) * channels,
        .flip_bytes = bm_conv_flip(layout) * 0x01010101u,
        .padding_bytes = (uint8_t)bm_conv_padding(layout) * 0x01010101u,
    });
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const sliding_plan *plan = (const sliding_plan *)base;
    const void *residual = plan->layout->epilogue.has_residual ? inputs[1] : NULL;
    bm_parallel_for(plan->tasks, plan->threads, run_task, &(sliding_run){plan, inputs[0], residual, output});
    return BM_OK;
}

bm_status bm_sliding_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    sliding_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    const bm_window *window = &layout->shape.window;
    plan->layout = layout;
    plan->extents = *extents;
    plan->base.cost.work = (double)extents->batch * extents->output[1] * bm_window_taps(window) *
                           bm_max(extents->output[2] * layout->shape.out_channels, layout->slots);
    plan->threads = bm_threads_for(plan->base.cost.work / 24);
    plan->phases = bm_min(window->dilation[1], extents->output[1]);
    // A task's input rows are each a stream for the prefetcher, and must stay in L1 until the window has passed.
    const int64_t outputs = bm_divide_up(extents->output[1], plan->phases), planes = extents->batch * plan->phases;
    plan->row_parts = bm_divide_up(outputs, TASK_ROWS / window->stride[1]);
    if (planes < bm_tasks_for(plan->threads))
        plan->row_parts = bm_min(outputs, bm_round_up(plan->row_parts, plan->threads));
    plan->tasks = planes * plan->row_parts;
    *created = &plan->base;
    return BM_OK;
}
