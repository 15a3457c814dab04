#include "conv/int8/dense/borders.h"

enum { SORTING_CYCLES = 12 }; // for each pixel

// A tile of fewer pixels spends its time waiting for weights, so they are better left with their neighbours.
enum { LEAST_RECTANGLE_PIXELS = 3 };

// The taps whose place along `axis` is inside the input, for the output at `coordinate`.
static uint64_t taps_inside(const bm_window *window, int axis, int64_t coordinate, int64_t pad, int64_t size) {
    const int64_t kernel = window->kernel[axis], origin = coordinate * window->stride[axis] - pad;
    const int64_t inner = (axis < 1 ? window->kernel[1] : 1) * (axis < 2 ? window->kernel[2] : 1),
                  taps = bm_window_taps(window);
    if (origin >= 0 && origin + (kernel - 1) * window->dilation[axis] < size) return (UINT64_C(1) << taps) - 1;
    uint64_t inside = 0;
    for (int64_t tap = 0; tap < kernel; tap++)
        if ((uint64_t)(origin + tap * window->dilation[axis]) < (uint64_t)size)
            inside |= ((UINT64_C(1) << inner) - 1) << tap * inner;
    for (int64_t outer = kernel * inner; outer < taps; outer += kernel * inner) inside |= inside << kernel * inner;
    return inside;
}

bool bm_skipping_borders_pays(const bm_conv_layout *layout, const bm_extents *extents) {
    if (!layout->dense.skips_taps) return false;
    const bm_window *window = &layout->shape.window;
    double share = 1; // of the taps that are inside the input
    for (int axis = 0; axis < 3; axis++) {
        const int64_t outputs = extents->output[axis], stride = window->stride[axis];
        double inside = 0;
        for (int64_t tap = 0; tap < window->kernel[axis]; tap++) {
            const int64_t first = tap * window->dilation[axis] - extents->pad[axis];
            inside += bm_clamp(bm_divide_up(extents->input[axis] - first, stride), 0, outputs) -
                      bm_clamp(bm_divide_up(-first, stride), 0, outputs);
        }
        share *= inside / outputs / window->kernel[axis];
    }
    return (1 - share) * layout->steps * layout->blocks * layout->slots / layout->lanes > SORTING_CYCLES &&
           share < 0.99;
}

// Outputs [first, end) of each axis, counted from the region's corner. Axis 0 is the batch.
typedef struct {
    int64_t first[4], end[4];
} bounds;

typedef struct {
    const bm_region_plan *plan;
    int64_t corner[4], output_pitch, pixels;
    bm_borders found;
} search;

static void add_rectangle(search *at, const bounds *part, uint64_t taps) {
    const int64_t *region = at->plan->region, earlier = at->pixels;
    int64_t next = earlier;
    for (int64_t image = part->first[0]; image < part->end[0]; image++)
        for (int64_t z = part->first[1]; z < part->end[1]; z++)
            for (int64_t y = part->first[2]; y < part->end[2]; y++) {
                const int64_t line = ((image * region[1] + z) * region[2] + y) * region[3], end = line + part->end[3];
                for (int64_t pixel = line + part->first[3]; pixel < end; pixel++, next++) {
                    at->found.pixel_offsets[next] = at->plan->pixel_offsets[pixel];
                    at->found.output_offsets[next] = pixel * at->output_pitch;
                }
            }
    at->pixels = next;
    const bm_rectangle added = {taps ? taps : 1, earlier, next - earlier}; // a tile takes at least one step
    bm_rectangle *rectangles = at->found.rectangles, *last = rectangles + at->found.count++;
    *last = added;
    if (added.pixels > rectangles->pixels) *last = *rectangles, *rectangles = added;
}

// Cuts `part` along this axis wherever the taps inside the input change, and then each piece along the later axes.
static void split(search *at, bounds part, int axis, uint64_t taps) {
    if (axis == 4) {
        add_rectangle(at, &part, taps);
        return;
    }
    const bm_region_plan *plan = at->plan;
    int64_t across = 1; // pixels at each index of this axis
    for (int other = 0; other < 4; other++) across *= other == axis ? 1 : part.end[other] - part.first[other];
    const int64_t end = part.end[axis], least = bm_divide_up(LEAST_RECTANGLE_PIXELS, across);
    uint64_t needed = 0;
    for (int64_t index = 0; index <= end; index++) {
        const uint64_t inside =
            taps_inside(&plan->window, axis - 1, at->corner[axis] + index, plan->pad[axis - 1], plan->input[axis]);
        if (index == end || (inside != needed && index - part.first[axis] >= least && end - index >= least)) {
            part.end[axis] = index;
            split(at, part, axis + 1, taps & needed);
            part.first[axis] = index;
            needed = 0;
        }
        needed |= inside;
    }
}

bm_borders bm_find_borders(const bm_region_plan *plan, const bm_region *region, int64_t output_pitch) {
    search at = {plan, .output_pitch = output_pitch, .found.rectangles = (bm_rectangle *)region->band.scratch};
    at.found.output_offsets = (int64_t *)(at.found.rectangles + region->pixels);
    at.found.pixel_offsets = (int32_t *)(at.found.output_offsets + region->pixels);
    bounds whole = {0};
    for (int64_t axis = 3, rest = region->first_pixel; axis >= 0; rest /= plan->output[axis--]) {
        at.corner[axis] = rest % plan->output[axis];
        whole.end[axis] = bm_min(plan->region[axis], plan->output[axis] - at.corner[axis]);
    }
    split(&at, whole, 1, UINT64_MAX);
    return at.found;
}

void bm_run_skipping_borders(const bm_conv_layout *layout, const bm_borders *borders, bm_conv_kernel *kernel,
                             bm_conv_job job) {
    const int64_t taps = bm_window_taps(&layout->shape.window), tap_steps = layout->steps / taps, slots = layout->slots;
    const uint32_t *arrays = (const uint32_t *)job.channel_arrays;
    uint32_t start[BM_MOST_SLOTS];
    bm_step_span spans[BM_MOST_SKIPPED_TAPS + 1];
    const bm_step_span *repeats = job.span_count > 1 ? job.spans + 1 : NULL;
    job.start = (const int32_t *)start;
    job.spans = spans;
    job.output_pitch = 0;
    for (const bm_rectangle *part = borders->rectangles; part < borders->rectangles + borders->count; part++) {
        job.span_count = 0;
        for (int64_t slot = 0; slot < slots; slot++) start[slot] = arrays[BM_START * slots + slot];
        for (int64_t tap = 0; tap < taps; tap++) {
            if (!(part->taps >> tap & 1)) // the sums start with what this tap would have added
                for (int64_t slot = 0; slot < slots; slot++)
                    start[slot] += arrays[(BM_CHANNEL_ARRAYS + tap) * slots + slot];
            else if (tap && part->taps >> (tap - 1) & 1)
                spans[job.span_count - 1].count += tap_steps;
            else
                spans[job.span_count++] =
                    (bm_step_span){tap * tap_steps, tap_steps, job.step_offsets + tap * tap_steps};
        }
        if (repeats) spans[job.span_count++] = *repeats;
        job.pixels = part->pixels;
        job.pixel_offsets = borders->pixel_offsets + part->first;
        job.output_offsets = borders->output_offsets + part->first;
        kernel(&job);
    }
}
