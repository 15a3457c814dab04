// Direct float convolution: plans the regions, and turns each into one product for each group.
#include "conv/float/plans.h"

#include "base/dtype.h"
#include "base/status.h"
#include "conv/staging/blocks.h"
#include "conv/staging/regions.h"
#include "ops/reduce/axis.h"
#include "runtime/threads/thread_pool.h"

enum {
    // A region's rows are read again for each panel, so they should stay in L2.
    STAGED_BYTES = 384 << 10,
    CONVERTED_BYTES = 160 << 10,
    LEAST_ROWS = 66, // with fewer, the weights are read too often
    LEAST_CONVERTED_ROWS = 48,
    MOST_CONVERTED_ROWS = 132,
};

typedef struct {
    bm_region_plan regions;
    const bm_float_layout *layout;
    const bm_gemm_kernel *kernel;
    void (*multiply_one_row)(const bm_gemm_job *job); // unless NULL, for whole panels of a region of one pixel
    bm_outputs outputs;
    int64_t panels, segments;
} direct_plan;

// The rows that start at an input channel.
BM_INLINE bm_rows rows_from(const direct_plan *plan, const bm_region *region, int64_t channel) {
    return (bm_rows){.first = region->input + 4 * channel,
                     .count = region->pixels,
                     .offsets = plan->regions.pixel_offsets,
                     .segments = plan->segments,
                     .length = plan->layout->matrix.depth / plan->segments,
                     .segment_offsets = plan->regions.step_offsets};
}

BM_INLINE uint8_t *converted_rows(const bm_matrix *matrix, const bm_region *region) {
    return region->band.prepared + bm_round_up(matrix->scratch_bytes, BM_CACHE_LINE);
}

static void convert(const direct_plan *plan, const bm_region *region, int64_t group, int64_t first, int64_t end) {
    const bm_matrix *matrix = &plan->layout->matrix;
    const bm_rows rows = rows_from(plan, region, group * matrix->group_inputs);
    plan->kernel->convert(&(bm_conversion){matrix, rows, converted_rows(matrix, region), matrix->row_bytes,
                                           region->band.shared, region->band.scratch, first, rows.count - end});
}

static void prepare(const bm_region_plan *regions, const bm_region *region, int64_t first, int64_t end) {
    convert((const direct_plan *)regions, region, 0, first, end);
}

static void compute(const bm_region_plan *regions, const bm_region *region, int64_t first_block, int64_t end_block) {
    const direct_plan *plan = (const direct_plan *)regions;
    const bm_matrix *matrix = &plan->layout->matrix;
    const bm_gemm_kernel *kernel = plan->kernel;
    bm_outputs outputs = plan->outputs;
    outputs.first = region->band.output, outputs.addend = region->addend;
    for (int64_t block = first_block, panels; block < end_block; block += panels) {
        const int64_t group = block / plan->panels, column = block % plan->panels * kernel->width;
        panels = bm_min(end_block, (group + 1) * plan->panels) - block;
        void (*multiply)(const bm_gemm_job *) = kernel->multiply;
        const int64_t whole_panels = (matrix->columns - column) / kernel->width;
        if (plan->multiply_one_row && region->pixels == 1 && whole_panels)
            multiply = plan->multiply_one_row, panels = bm_min(panels, whole_panels);
        bm_gemm_job job = {
            .matrix = matrix,
            .rows = kernel->convert
                        ? bm_rows_of(converted_rows(matrix, region), region->pixels, matrix->row_bytes, matrix->depth)
                        : rows_from(plan, region, matrix->lanes_per_group ? column : group * matrix->group_inputs),
            .columns =
                bm_some_columns(bm_columns_of_group(plan->layout, group), column, column + panels * kernel->width),
            .outputs = bm_outputs_from(outputs, region->first_pixel, group * matrix->columns + column),
            .scratch = region->band.scratch,
        };
        if (outputs.bias) job.outputs.bias = outputs.bias + group * plan->layout->bias_pitch + column;
        if (kernel->convert && (region->band.is_new || matrix->groups > 1))
            convert(plan, region, group, 0, region->pixels);
        multiply(&job);
    }
}

// ---- `as_one_tensor` starts with a pass over the whole input, to find its range

typedef struct {
    bm_extent_kernel *kernel;
    const float *x;
    int64_t count, shares;
    float (*ranges)[2];
} range_call;

static void measure_share(const void *context, int64_t share, int worker) {
    (void)worker;
    const range_call *call = context;
    const int64_t first = bm_part_start(call->count, call->shares, share);
    call->kernel(call->x + first, bm_part_start(call->count, call->shares, share + 1) - first, call->ranges[share]);
}

static bm_status run_as_one_tensor(const bm_plan *base, const void *const *inputs, void *output, void *scratch) {
    const bm_region_plan *plan = (const bm_region_plan *)base;
    const int64_t pixels = plan->input[0] * plan->input[1] * plan->input[2] * plan->input[3],
                  threads = plan->cut.threads;
    bm_extent_kernel *extent = BM_PICK_KERNELS(bm_extent, ((const direct_plan *)plan)->kernel->isa);
    float ranges[threads][2], range[2];
    bm_parallel_for(threads, threads, measure_share,
                    &(range_call){extent, inputs[0], pixels * plan->pixel_bytes / 4, threads, ranges});
    extent(ranges[0], 2 * threads, range);
    bm_run_bands_sharing(&plan->cut, inputs, output, scratch, range);
    return BM_OK;
}

bm_status bm_float_direct_plan(const bm_product_step *step, bm_plan **created) {
    const bm_float_layout *layout = step->packed;
    const bm_product_options *options = &layout->options;
    const bm_matrix matrix = layout->matrix;
    const bm_gemm_kernel *kernel = bm_kernel_of(&matrix);
    const int64_t panels = bm_divide_up(matrix.columns, kernel->width);
    bm_region_request request = {
        .shape = options->shape,
        .isa = matrix.isa,
        .format = {.conversion = options->input_type == BM_F16 ? BM_STAGE_HALVES_AS_FLOATS : BM_STAGE_BYTES},
        .element_bytes = bm_dtype_bytes(options->input_type),
        .reads_exactly = !matrix.lanes_per_group,
        .has_addend = step->epilogue.addend != BM_NO_ADDEND,
        .blocks = matrix.groups * panels,
        .weight_bytes = matrix.groups * layout->group_bytes,
        .pixel_cycles = matrix.row_cycles,
        .tile_pixels = kernel->rows,
        .region_bytes = matrix.lanes_per_group ? STAGED_BYTES / 3 : STAGED_BYTES,
        .least_pixels = matrix.lanes_per_group ? 2 * kernel->rows : LEAST_ROWS,
        .most_pixels = 1024,
        .pixel_scratch_bytes = matrix.row_bytes,
    };
    if (kernel->convert) {
        request.least_pixels = request.most_pixels =
            bm_clamp(CONVERTED_BYTES / matrix.row_bytes, LEAST_CONVERTED_ROWS, MOST_CONVERTED_ROWS);
        request.least_own_pixels = LEAST_CONVERTED_ROWS / 2;
    }
    const int64_t segment_taps = bm_segment_taps(&options->shape),
                  segments = bm_window_taps(&options->shape.window) / segment_taps;
    if (matrix.arithmetic.as_one_tensor && step->input.range_count)
        return bm_fail(BM_INVALID, "a product with one scale for its whole input cannot join that input");
    const bm_status status =
        bm_region_plan_create(&request, &step->extents, compute, sizeof(direct_plan), segments, created);
    if (status) return status;

    direct_plan *plan = (direct_plan *)*created;
    plan->layout = layout, plan->kernel = kernel, plan->outputs = bm_outputs_of(layout, &step->epilogue);
    plan->panels = panels, plan->segments = segments;
    bm_join_region_input(&plan->regions, matrix.isa, &step->input);
    bm_add_region_scratch(&plan->regions,
                          bm_round_up(matrix.scratch_bytes, BM_CACHE_LINE) + kernel->rows * matrix.row_bytes);
    bm_band_plan *cut = &plan->regions.cut;
    if (kernel->convert && matrix.groups == 1 && cut->parts > 1 && bm_shares_bands(cut->threads, cut->bands))
        cut->prepare = bm_prepare_region, plan->regions.prepare = prepare;
    if (matrix.arithmetic.as_one_tensor) cut->base.run = run_as_one_tensor;
    // One row does little but convert weights, which Zen 4 does 1.5 times as fast in 256-bit vectors.
    if (bm_isas[matrix.isa].narrower != matrix.isa && bm_splits_vectors())
        plan->multiply_one_row = bm_kernel_on(&matrix, bm_isas[matrix.isa].narrower)->multiply_wide_panels;
    for (int64_t segment = 0; segment < segments; segment++)
        plan->regions.step_offsets[segment] = bm_tap_offset(&plan->regions, segment * segment_taps);
    return BM_OK;
}
