// Plans the sliding depthwise tiles for one input shape. A unit of work is some consecutive output rows of one image.
#include "conv/int8/depthwise/depthwise.h"

#include "base/dtype.h"
#include "base/operator.h"
#include "runtime/threads/thread_pool.h"

enum { UNIT_ROWS = 28 };

// At a dilation of 2, the even output rows share their input rows, and so do the odd ones. Each phase slides alone.
typedef struct {
    const bm_conv_layout *layout;
    bm_extents extents;
    int64_t phases, row_parts; // `row_parts` for each phase
} sliding_plan;

static void run_rows(const void *fields, const bm_op_task *task, int64_t unit) {
    const sliding_plan *plan = fields;
    const bm_conv_layout *layout = plan->layout;
    const bm_window *window = &layout->shape.window;
    const bm_extents *extents = &plan->extents;
    const int64_t part = unit % plan->row_parts, phase = unit / plan->row_parts % plan->phases,
                  image = unit / plan->row_parts / plan->phases;
    const int64_t outputs = bm_divide_up(extents->output[1] - phase, plan->phases);
    const int64_t first = bm_part_start(outputs, plan->row_parts, part),
                  end = bm_part_start(outputs, plan->row_parts, part + 1);
    if (first == end) return;

    const int64_t channels = layout->shape.out_channels, dilation = window->dilation[1];
    const int64_t row_bytes = extents->input[2] * channels, row_elements = extents->output[2] * channels;
    const int64_t output_row = phase + first * plan->phases, top = output_row * window->stride[1] - extents->pad[1];
    const int64_t input_phase = (top % dilation + dilation) % dilation;
    const uint8_t *input = task->inputs[0], *residual = layout->epilogue.has_residual ? task->inputs[1] : NULL;
    const int64_t at = (image * extents->output[1] + output_row) * row_elements;
    bm_sliding_kernel_for(layout)(&(bm_sliding_job){
        .job =
            {
                .input = input + (image * extents->input[1] + input_phase) * row_bytes,
                .pixels = end - first,
                .weights = (const uint8_t *)layout + layout->weights_at,
                .channel_arrays = (const int32_t *)((const uint8_t *)layout + layout->channel_arrays_at),
                .epilogue = &layout->epilogue,
                .output = (uint8_t *)task->output + at * bm_dtype_bytes(layout->epilogue.output_type),
                .residual = residual ? residual + at * bm_dtype_bytes(layout->epilogue.residual_type) : NULL,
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

bm_status bm_sliding_plan(const bm_conv_layout *layout, const bm_extents *extents, bm_plan **created) {
    const bm_window *window = &layout->shape.window;
    sliding_plan plan = {layout, *extents, .phases = bm_min(window->dilation[1], extents->output[1])};
    const double work = (double)extents->batch * extents->output[1] * bm_window_taps(window) *
                        bm_max(extents->output[2] * layout->shape.out_channels, layout->slots);
    const int threads = bm_threads_for(work / 24);
    // A unit's input rows are each a stream for the prefetcher, and must stay in L1 until the window has passed.
    const int64_t outputs = bm_divide_up(extents->output[1], plan.phases), planes = extents->batch * plan.phases;
    plan.row_parts = bm_divide_up(outputs, UNIT_ROWS / window->stride[1]);
    if (planes < bm_tasks_for(threads)) plan.row_parts = bm_min(outputs, bm_round_up(plan.row_parts, threads));
    const bm_operator op = {.unit = run_rows, .units = planes * plan.row_parts, .cycles = work / 24, .work = work};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
