#include "base/compiler.h"
#include "base/status.h"
#include "inputs/image/image.h"

#include <stdlib.h>
#include <string.h>

static int64_t span_of(const bm_image_taps *taps) {
    return taps->first[taps->outputs - 1] + taps->count - taps->first[0];
}

bm_status bm_prepare_image(bm_isa isa, const bm_image_job *job) {
    const bm_image_area area = {job->columns.first[0], job->rows.first[0], span_of(&job->columns), span_of(&job->rows)};
    const int64_t pitch = bm_round_up(job->columns.outputs, BM_MOST_LANES), strip_pixels = area.width * BM_MOST_LANES;
    const size_t bytes = (strip_pixels + bm_round_up(area.height, BM_MOST_LANES) * pitch) * sizeof(uint32_t);
    uint32_t *strip = aligned_alloc(BM_MOST_LANES * sizeof(uint32_t), bytes);
    if (!strip) return bm_fail(BM_NO_MEMORY, "there is no memory for resizing the image");
    uint32_t *narrow = strip + strip_pixels;
    // The pass down reads each row's last vector whole.
    for (int64_t y = 0; y < area.height; y++)
        memset(narrow + (y + 1) * pitch - BM_MOST_LANES, 0, BM_MOST_LANES * sizeof(uint32_t));

    const bm_image_kernels *kernels = BM_PICK_KERNELS(bm_image, isa);
    kernels->across(job, area, strip, narrow, pitch);
    kernels->down(job, area, narrow, pitch);
    free(strip);
    return BM_OK;
}
