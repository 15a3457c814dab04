// The run-time half of regions.h.
#include "conv/staging/regions.h"

// Stages `length` pixels of an input line from `first` on; either end may lie in the padding. `line` is the number of
// the line's first pixel.
static void stage_pixels(const bm_region_plan *plan, const void *const *inputs, uint8_t *staged, int64_t line,
                         int64_t first, int64_t length) {
    const int64_t pitch = plan->axes[3].pitch, before = bm_clamp(-first, 0, length), start = line + first + before;
    const int64_t inside = bm_clamp(plan->input[3] - first - before, 0, length - before),
                  after = length - before - inside;
    if (!plan->joined) {
        const uint8_t *source = inside ? (const uint8_t *)inputs[0] + start * plan->pixel_bytes : NULL;
        plan->stage_line(&plan->format, staged, before * pitch, source, inside * pitch, after * pitch);
        return;
    }
    const bm_stage_sources sources = {plan->joined, inputs, plan->element_bytes};
    plan->stage_line(&plan->format, staged, before * pitch, NULL, 0, 0);
    plan->stage_joined(&plan->format, staged + before * pitch, &sources, start, inside);
    plan->stage_line(&plan->format, staged + (before + inside) * pitch, after * pitch, NULL, 0, 0);
}

// `origin` is the input coordinate of the region's first item on each axis, and `pixel` the number of the first pixel
// of the slice that this axis runs through.
static void stage_axis(const bm_region_plan *plan, const void *const *inputs, int axis, const int64_t origin[4],
                       uint8_t *staged, int64_t pixel) {
    const bm_staged_axis *layout = &plan->axes[axis];
    int64_t inner_pixels = 1;
    for (int inner = axis + 1; inner < 4; inner++) inner_pixels *= plan->input[inner];

    const int64_t items = axis == 3 && layout->item_step == 1 ? layout->length : 1; // staged in one go
    for (int64_t number = 0; number < layout->runs; number++) {
        for (int64_t item = 0; item < layout->length; item += items, staged += items * layout->pitch) {
            const int64_t at = origin[axis] + number * layout->run_step + item * layout->item_step;
            if (axis == 3)
                stage_pixels(plan, inputs, staged, pixel, at, items);
            else if (at >= 0 && at < plan->input[axis])
                stage_axis(plan, inputs, axis + 1, origin, staged, pixel + at * inner_pixels);
            else
                plan->stage_line(&plan->format, staged, layout->pitch, NULL, 0, 0);
        }
    }
}

BM_INLINE bm_region take_region(const bm_region_plan *plan, const bm_band *band) {
    const int cut = plan->cut_axis;
    const int64_t count = plan->region[cut], parts = bm_divide_up(plan->output[cut], count),
                  inner = plan->region_pixels / count;
    const int64_t first = band->number % parts * count;
    bm_region region = {*band, .addend = plan->has_addend ? band->inputs[bm_residual_index(plan->joined)] : NULL};
    region.first_pixel = (band->number / parts * plan->output[cut] + first) * inner;
    region.pixels = bm_min(count, plan->output[cut] - first) * inner;
    region.band.scratch += plan->staged_bytes, region.band.prepared += plan->staged_bytes;
    region.input =
        plan->stage_line ? band->scratch : (const uint8_t *)band->inputs[0] + region.first_pixel * plan->pixel_bytes;
    region.input_bytes = plan->stage_line ? plan->input_bytes : region.pixels * plan->pixel_bytes;
    if (plan->stage_line && band->is_new) {
        int64_t origin[4], rest = region.first_pixel;
        for (int axis = 3; axis > 0; rest /= plan->output[axis--])
            origin[axis] = rest % plan->output[axis] * plan->window.stride[axis - 1] - plan->pad[axis - 1];
        origin[0] = rest;
        stage_axis(plan, band->inputs, 0, origin, band->scratch, 0);
    }
    return region;
}

void bm_prepare_region(const bm_band_plan *cut, const bm_band *band, int64_t first_tile, int64_t end_tile) {
    const bm_region_plan *plan = (const bm_region_plan *)cut;
    const bm_region region = take_region(plan, band);
    const int64_t first = first_tile * plan->tile_pixels, end = bm_min(end_tile * plan->tile_pixels, region.pixels);
    if (first < end) plan->prepare(plan, &region, first, end);
}

void bm_compute_region(const bm_band_plan *cut, const bm_band *band, int64_t first_block, int64_t end_block) {
    const bm_region_plan *plan = (const bm_region_plan *)cut;
    const bm_region region = take_region(plan, band);
    plan->compute(plan, &region, first_block, end_block);
}
