// Max and average pooling: picks the kernel, and shares out the output pixels.
#include "ops/pool/pool.h"

#include "base/dtype.h"
#include "ops/operator.h"

enum { WIDEST_VECTOR = 64 }; // in channels; a pixel with fewer takes as long as one with this many

typedef struct {
    bm_pool_shape shape;
    bm_pool_kernel *kernel;
} pool_plan;

static void pool_pixels(const void *fields, const bm_op_task *task) {
    const pool_plan *plan = fields;
    plan->kernel(&plan->shape, task->inputs[0], task->output, task->first, task->end);
}

bm_status bm_pool_plan(const bm_pool_options *options, const bm_extents *extents, int64_t channels, bm_isa isa,
                       bm_plan **created) {
    if (options->type != BM_F32 && options->type != BM_U8 && options->type != BM_I8)
        return bm_fail(BM_INVALID, "pooling takes float32, uint8 or int8, not type %d", options->type);
    pool_plan plan = {.shape = {*options, *extents, channels}};
    int64_t pixels = channels ? extents->batch : 0;
    double taps = 1;
    for (int axis = 0; axis < 3; axis++) {
        pixels *= extents->output[axis];
        taps *= bm_min(options->window.kernel[axis], extents->input[axis]);
    }

    // On Skylake, which is what AVX-512 without VNNI means, a pixel that fits a few narrower vectors is up to a third
    // faster in those.
    const int64_t pixel_bytes = channels * bm_dtype_bytes(options->type);
    if (bm_isas[isa].dot_depth == 2 && (pixel_bytes < 32 || (pixel_bytes <= 96 && pixel_bytes % 32 == 0)))
        isa = bm_isas[isa].narrower;
    const bm_pool_kernels *kernels = BM_PICK_KERNELS(bm_pool, isa);
    if (options->type == BM_F32)
        plan.kernel = options->average ? kernels->average_floats : kernels->max_floats;
    else if (options->average)
        plan.kernel = taps * 255 > INT32_MAX ? kernels->average_bytes_wide : kernels->average_bytes;
    else
        plan.kernel = kernels->max_bytes;

    const int64_t vectors = bm_divide_up(channels * (options->average ? 4 : bm_dtype_bytes(options->type)), 32);
    const double work = taps * pixels * bm_round_up(channels, WIDEST_VECTOR);
    const bm_operator op = {.task = pool_pixels, .units = pixels, .cycles = taps * pixels * vectors, .work = work};
    return bm_plan_operator(&op, &plan, sizeof plan, created);
}
