// Float depthwise convolution. It does so little with each input that staging a copy would take as long as the sums, so
// its tiles read the input where it is. A task lists the pixels that a tile reads, with zeros in place of the padding,
// and the tile then walks the channels. Tiles are counted along a line of the output, then over its lines.
//
// A tile is 7 or 8 neighbouring outputs of one line. Their windows overlap, so each kernel row is a "run" of pixels
// that are loaded once: 8 outputs of a 3x3 window take 3 runs of 10. Windows with no tile of their own, such as dilated
// ones, take each tap as a run.
#include "base/operator.h"
#include "conv/float/plans.h"
#include "conv/staging/blocks.h"
#include "gemm/epilogue.h"

enum { MOST_COLUMNS = 8, MOST_RUN_TAPS = 7 };

typedef struct {
    const float *const *pixels, *const *end; // [run][pixel]
    const float *weights;
    int64_t channels, depth;
    int64_t tiles, tile_step; // each further tile reads the same pixels, this many floats on
    int columns;              // the outputs that exist, at the end of a line
    const float *next;        // where the second tile's last run starts, roughly
    const bm_outputs *outputs;
} tile_job;

typedef void tile_function(const tile_job *job);

// `count` channels, at most a vector, from `channel` on. A run has `taps` taps, and the inputs lie `shift` floats on.
// The tile's first output is number `at`.
BM_INLINE void compute_vector(const tile_job *job, int64_t shift, int64_t at, int64_t channel, int count, int taps,
                              int stride, int columns) {
    const int64_t panel = channel & -PANEL_WIDTH,
                  panel_width = bm_min(PANEL_WIDTH, ((job->channels + LANES - 1) & -LANES) - panel);
    const float *weights = job->weights + panel * job->depth + (channel - panel), *const *pixels = job->pixels;
    const int run_pixels = (columns - 1) * stride + taps;
    vf sums[MOST_COLUMNS][MOST_TILE_VECTORS], weight[MOST_RUN_TAPS];
    BM_UNROLLED (column, columns) sums[column][0] = (vf){0};
    do {
        BM_UNROLLED (tap, taps) weight[tap] = vf_load(weights + tap * panel_width);
        BM_UNROLLED (i, run_pixels) {
            const float *from = pixels[i] + (shift + channel);
            const vf input = count == LANES ? (vf)vi_load_once(from) : vf_load_lanes(from, count);
            BM_UNROLLED (tap, taps)
                if (i >= tap && (i - tap) % stride == 0 && (i - tap) / stride < columns)
                    sums[(i - tap) / stride][0] = vf_fma(input, weight[tap], sums[(i - tap) / stride][0]);
        }
        weights += taps * panel_width;
    } while ((pixels += run_pixels) < job->end);
    finish_tile(job->outputs, sums, columns, 1, (tile_place){at + channel, channel, job->columns, count}, false);
}

// The job is a copy, which no store to the output can change.
BM_INLINE void run_job(const tile_job job, int taps, int stride, int columns) {
    for (int64_t index = 0; index < job.tiles; index++) {
        const int64_t shift = index * job.tile_step, at = index * columns * job.channels;
        const float *output = job.outputs->first + at;
        int64_t channel = 0;
        for (; channel + LANES <= job.channels; channel += LANES) {
            // The tile's loads and stores lie a pixel apart, which the hardware does not foresee. These run through the
            // next tile's output, and its newest line of input, in order.
            BM_UNROLLED (i, columns * stride * VECTOR_BYTES / BM_CACHE_LINE)
                __builtin_prefetch((const uint8_t *)(job.next + shift + channel * columns * stride) + i * BM_CACHE_LINE,
                                   0, 2);
            BM_UNROLLED (i, columns * VECTOR_BYTES / BM_CACHE_LINE)
                __builtin_prefetch((const uint8_t *)(output + (job.channels + channel) * columns) + i * BM_CACHE_LINE,
                                   1, 2);
            compute_vector(&job, shift, at, channel, LANES, taps, stride, columns);
        }
        if (channel < job.channels)
            compute_vector(&job, shift, at, channel, job.channels % LANES, taps, stride, columns);
    }
}

#define FOR_EACH_RUN(X) X(1, 1) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE(taps, stride)                                                                                           \
    static void seven_of_##taps##_by_##stride(const tile_job *job) { run_job(*job, taps, stride, 7); }                 \
    static void eight_of_##taps##_by_##stride(const tile_job *job) { run_job(*job, taps, stride, 8); }
#define LIST(taps, stride) [taps][stride] = {seven_of_##taps##_by_##stride, eight_of_##taps##_by_##stride},

FOR_EACH_RUN(DEFINE)

// By the taps in a run, the stride, and whether the tile has 8 columns. NULL where there is none.
static tile_function *const TILES[MOST_RUN_TAPS + 1][3][2] = {FOR_EACH_RUN(LIST)};

typedef struct {
    const bm_float_layout *layout;
    const float *weights;
    tile_function *kernel;

    bm_outputs outputs;
    bm_window window;
    bm_extents extents;
    int64_t runs_per_row, run_pixels, pixel_step; // the last is in input pixels, between those of a run
    int64_t columns, line_tiles, zeros_bytes;
    int64_t first_inner, end_inner; // the whole tiles of a line that reach neither end of it, which share one list
    int64_t tile_step;
} depthwise_plan;

// Lists the runs of the kernel row that lies on `line`, which is NULL in the padding. Returns the end of the list.
static const float **list_row(const depthwise_plan *plan, const float *zeros, const float *line, int64_t left,
                              const float **pixels) {
    const uint64_t width = line ? plan->extents.input[2] : 0;
    const int64_t channels = plan->layout->matrix.columns, count = plan->run_pixels, step = plan->pixel_step;
    for (int64_t run = 0; run < plan->runs_per_row; run++, left += plan->window.dilation[2])
        for (int64_t i = 0, column = left; i < count; i++, column += step)
            *pixels++ = (uint64_t)column < width ? line + column * channels : zeros;
    return pixels;
}

// Tiles [first, end) of one line of the output.
static void run_line(const depthwise_plan *plan, const bm_op_task *task, bm_outputs outputs, int64_t line,
                     int64_t first, int64_t end) {
    const float *x = task->inputs[0], **pixels = task->thread_scratch;
    const bm_window *window = &plan->window;
    const int64_t *input = plan->extents.input, *output = plan->extents.output, *pad = plan->extents.pad;
    const int64_t channels = plan->layout->matrix.columns, sheet = line / output[1], image = sheet / output[0];
    const int64_t front = sheet % output[0] * window->stride[0] - pad[0],
                  top = line % output[1] * window->stride[1] - pad[1];
    for (int64_t tile = first, tiles; tile < end; tile += tiles) {
        tiles = tile >= plan->first_inner ? bm_max(1, bm_min(end, plan->end_inner) - tile) : 1;
        const int64_t column = tile * plan->columns;
        const int64_t left = column * window->stride[2] - pad[2];
        const float **listed = pixels, *last_line = x;
        for (int64_t i = 0, z = front; i < window->kernel[0]; i++, z += window->dilation[0])
            for (int64_t j = 0, y = top; j < window->kernel[1]; j++, y += window->dilation[1]) {
                const bool inside = (uint64_t)z < (uint64_t)input[0] && (uint64_t)y < (uint64_t)input[1];
                if (inside) last_line = x + ((image * input[0] + z) * input[1] + y) * input[2] * channels;
                listed = list_row(plan, task->scratch, inside ? last_line : NULL, left, listed);
            }
        const bm_outputs to = bm_outputs_from(outputs, line * output[2] + column, 0);
        plan->kernel(&(tile_job){
            .pixels = pixels,
            .end = listed,
            .weights = plan->weights,
            .channels = channels,
            .depth = plan->layout->matrix.depth,
            .tiles = tiles,
            .tile_step = plan->tile_step,
            .columns = bm_min(plan->columns, output[2] - column),
            .next = last_line + bm_clamp(left + plan->run_pixels, 0, input[2]) * channels,
            .outputs = &to,
        });
    }
}

static void run_tiles(const void *fields, const bm_op_task *task) {
    const depthwise_plan *plan = fields;
    const bm_outputs outputs = bm_outputs_in(plan->outputs, task->output, task->inputs + 1);
    for (int64_t line = task->first / plan->line_tiles, start; (start = line * plan->line_tiles) < task->end; line++)
        run_line(plan, task, outputs, line, bm_max(task->first - start, 0),
                 bm_min(task->end - start, plan->line_tiles));
}

static bm_status write_zeros(const void *fields, const bm_op_task *call) {
    memset(call->scratch, 0, ((const depthwise_plan *)fields)->zeros_bytes);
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
    plan->zeros_bytes = 4 * (channels + pads_lines * further * plan->tile_step);
}

BM_PLANNER(bm_float_depthwise_plan, bm_product_step) {
    const bm_float_layout *layout = options->packed;
    depthwise_plan *plan = &(depthwise_plan){layout, (const float *)bm_columns_of_group(layout, 0).weights,
                                             .outputs = bm_outputs_of(layout, &options->epilogue),
                                             layout->options.shape.window, options->extents};
    drop_last_axis_if_unused(&plan->window, &plan->extents);
    const int64_t *output = plan->extents.output, lines = plan->extents.batch * output[0] * output[1];
    const bool eight = bm_round_up(output[2], 8) <= bm_round_up(output[2], 7);
    plan->columns = 7 + eight;
    plan->line_tiles = bm_divide_up(output[2], plan->columns);

    const int64_t taps = plan->window.kernel[2], stride = plan->window.stride[2];
    if (plan->window.dilation[2] == 1 && taps <= MOST_RUN_TAPS && stride <= 2 && TILES[taps][stride][eight]) {
        plan->kernel = TILES[taps][stride][eight];
        plan->runs_per_row = 1, plan->run_pixels = (plan->columns - 1) * stride + taps, plan->pixel_step = 1;
    } else {
        plan->kernel = TILES[1][1][eight];
        plan->runs_per_row = taps, plan->run_pixels = plan->columns, plan->pixel_step = stride;
    }

    find_inner_tiles(plan);
    bm_operator op = {.start = write_zeros, .task = run_tiles, .units = lines * plan->line_tiles};
    op.cycles = op.units * plan->columns * layout->matrix.row_cycles;
    op.work = bm_conv_work((double)lines * output[2] * layout->matrix.columns * layout->matrix.depth, op.cycles);
    op.scratch_bytes = plan->zeros_bytes;
    op.thread_scratch_bytes = layout->matrix.depth / taps * plan->runs_per_row * plan->run_pixels * sizeof(float *);
    return bm_plan_operator(&op, plan, sizeof *plan, created);
}
