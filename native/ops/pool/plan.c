// Max and average pooling: picks the kernel, and shares out the output pixels.
#include "ops/pool/pool.h"

#include "base/dtype.h"
#include "base/plan.h"
#include "base/status.h"
#include "runtime/threads/thread_pool.h"

enum { WIDEST_VECTOR = 64 }; // in channels; a pixel with fewer takes as long as one with this many

typedef struct {
    bm_plan base;
    bm_pool_shape shape;
    bm_pool_kernel *kernel;
    int64_t pixels, tasks;
    int threads;
} pool_plan;

typedef struct {
    const pool_plan *plan;
    const void *input;
    void *output;
} pool_run;

static void run_task(const void *context, int64_t task, int worker) {
    (void)worker;
    const pool_run *run = context;
    const pool_plan *plan = run->plan;
    plan->kernel(&plan->shape, run->input, run->output, bm_part_start(plan->pixels, plan->tasks, task),
                 bm_part_start(plan->pixels, plan->tasks, task + 1));
}

static bm_status run(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    (void)scratch;
    const pool_plan *plan = (const pool_plan *)base;
    bm_parallel_for(plan->tasks, plan->threads, run_task, &(pool_run){plan, inputs[0], output});
    return BM_OK;
}

bm_status bm_pool_plan(const bm_pool_options *options, const bm_extents *extents, int64_t channels, bm_isa isa,
                       bm_plan **created) {
    if (options->type != BM_F32 && options->type != BM_U8 && options->type != BM_I8)
        return bm_fail(BM_INVALID, "pooling takes float32, uint8 or int8, not type %d", options->type);
    pool_plan *plan = bm_plan_create(sizeof *plan, run);
    if (!plan) return BM_NO_MEMORY;
    plan->shape = (bm_pool_shape){*options, *extents, channels};
    plan->pixels = channels ? extents->batch : 0;
    double taps = 1;
    for (int axis = 0; axis < 3; axis++) {
        plan->pixels *= extents->output[axis];
        taps *= bm_min(options->window.kernel[axis], extents->input[axis]);
    }

    // On Skylake, which is what AVX-512 without VNNI means, a pixel that fits a few narrower vectors is up to a third
    // faster in those.
    const int64_t pixel_bytes = plan->shape.channels * bm_dtype_bytes(options->type);
    if (bm_isas[isa].dot_depth == 2 && (pixel_bytes < 32 || (pixel_bytes <= 96 && pixel_bytes % 32 == 0)))
        isa = bm_isas[isa].narrower;
    const bm_pool_kernels *kernels = BM_PICK_KERNELS(bm_pool, isa);
    if (options->type == BM_F32)
        plan->kernel = options->average ? kernels->average_floats : kernels->max_floats;
    else if (options->average)
        plan->kernel = taps * 255 > INT32_MAX ? kernels->average_bytes_wide : kernels->average_bytes;
    else
        plan->kernel = kernels->max_bytes;

    plan->base.cost.work = taps * plan->pixels * bm_round_up(channels, WIDEST_VECTOR);
    const int64_t vectors = bm_divide_up(channels * (options->average ? 4 : bm_dtype_bytes(options->type)), 32);
    plan->threads = bm_threads_for(taps * plan->pixels * vectors);
    plan->tasks = bm_min(plan->pixels, bm_tasks_for(plan->threads));
    *created = &plan->base;
    return BM_OK;
}
