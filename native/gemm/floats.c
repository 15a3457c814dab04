// The kernels that multiply floats, by float32 or float16 weights. Every sum is one chain of FMAs in order of depth.
//
// Groups that are no wider than a vector, as in a depthwise layer or ResNeXt, would leave most of a tile idle. They are
// packed side by side as one matrix, and each lane picks its own group's input.
#define FLOAT_SUMS
#include "gemm/tile.h"
#include "gemm/transpose.h"

// ---- Packing

BM_INLINE int weight_bytes(const bm_matrix *matrix) { return matrix->arithmetic.format == BM_WEIGHTS_FLOAT16 ? 2 : 4; }

static double lay_out(bm_matrix *matrix) {
    matrix->column_unit = LANES;
    matrix->column_bytes = matrix->depth * weight_bytes(matrix);
    return (matrix->depth + 4.0) * matrix->groups * bm_divide_up(matrix->columns, LANES);
}

static double lay_out_groups(bm_matrix *matrix) {
    if (matrix->groups == 1 || matrix->group_inputs != matrix->columns || LANES % matrix->columns) return BM_UNSUITED;
    matrix->lanes_per_group = matrix->columns;
    matrix->columns *= matrix->groups, matrix->groups = 1;
    return lay_out(matrix);
}

BM_INLINE void pack_panels(const bm_matrix *matrix, const bm_weights *weights, int64_t count, uint8_t *panel,
                           int size) {
    const int64_t depth = matrix->depth, across = weights->column_stride * size, down = weights->depth_stride * size;
    for (int64_t first = 0; first < count; first += PANEL_WIDTH, panel += PANEL_WIDTH * depth * size) {
        const int columns = bm_min(PANEL_WIDTH, count - first), pitch = bm_round_up(columns, LANES) * size;
        const uint8_t *from = (const uint8_t *)weights->values + first * across;
        if (size == 4 && across == size && columns % LANES == 0) {
            for (int at = 0; at < pitch; at += VECTOR_BYTES)
                for (int64_t k = 0; k < depth; k++) vi_store(panel + k * pitch + at, vi_load(from + k * down + at));
        } else if (size == 4 && down == size) {
            for (int64_t k = 0; columns % LANES && k < depth; k++)
                vi_store(panel + (k + 1) * pitch - VECTOR_BYTES, (vi){0});
            for (int column = 0; column < columns; column += 4)
                transpose_four(from + column * across, across, bm_min(columns - column, 4), depth, panel + 4 * column,
                               pitch);
        } else {
            if (columns * size < pitch) memset(panel, 0, depth * pitch);
            if (across != size) copy_elements(panel, pitch, size, from, down, across, depth, columns, size);
            for (int64_t k = 0; across == size && k < depth; k++)
                memcpy(panel + k * pitch, from + k * down, columns * size);
        }
    }
}

static void pack(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed) {
    if (weight_bytes(matrix) == 2)
        pack_panels(matrix, weights, count, packed, 2);
    else
        pack_panels(matrix, weights, count, packed, 4);
}

static void unpack(const bm_matrix *matrix, const void *packed, int64_t count, const bm_weights *weights) {
    const int size = weight_bytes(matrix);
    const int64_t across = weights->column_stride * size, down = weights->depth_stride * size;
    for (int64_t first = 0; first < count; first += PANEL_WIDTH) {
        const int columns = bm_min(PANEL_WIDTH, count - first);
#define COPY(size)                                                                                                     \
    copy_elements((uint8_t *)weights->values + first * across, down, across,                                           \
                  (const uint8_t *)packed + first * matrix->column_bytes, bm_round_up(columns, LANES) * size, size,    \
                  matrix->depth, columns, size)
        size == 2 ? COPY(2) : COPY(4);
    }
}

// ---- Tiles

BM_INLINE void finish_sums(const bm_gemm_job *job, vf sums[][MOST_TILE_VECTORS], int64_t first_row, int64_t column,
                           tile_shape shape) {
    finish_tile(&job->outputs, sums, shape.rows, shape.vectors, place_of(job, first_row, column, shape), false);
}

BM_NOINLINE void load_start(const bm_gemm_job *job, int64_t first_row, int64_t column, int rows, int vectors,
                            vf *start) {
    for (int row = 0; row < rows; row++)
        for (int v = 0; v < vectors; v++)
            *start++ = vf_load_or(job->start + (first_row + row) * job->start_pitch, column + v * LANES,
                                  job->columns.count, (vf){0});
}

BM_INLINE void compute_tile(cursor *at, tile_shape shape) {
    const int rows = shape.rows, vectors = shape.vectors;
    tile_sums sums;
    BM_UNROLLED (panel, shape.panels) FOR_EACH_SUM sums[panel][row][v] = (vf){0};
    if (shape.kind == FLOATS && at->job->start) {
        vf start[MOST_TILE_ROWS * MOST_TILE_VECTORS];
        load_start(at->job, at->first_row, at->column, rows, shape.panels * vectors, start);
        BM_UNROLLED (panel, shape.panels)
            FOR_EACH_SUM sums[panel][row][v] = start[(row * shape.panels + panel) * vectors + v];
    }
    const uint8_t *weights = at->weights;
    int64_t segment = 0;
    do {
        weights = take_steps(at, sums, weights, at->job->rows.segment_offsets[segment], at->job->rows.length, shape);
        BM_OPAQUE(at);
    } while (++segment < at->job->rows.segments);
    BM_UNROLLED (panel, shape.panels)
        finish_sums(at->job, sums[panel], at->first_row, at->column + panel * PANEL_WIDTH, shape);
}

DEFINE_MULTIPLY(multiply_floats, FLOATS, 3)
DEFINE_MULTIPLY(multiply_halves, HALVES, 3)

// Where widening the weights in a tile would take a third of its time, several tiles share one widened panel.
enum { MOST_WIDENED_DEPTH = 8192 };

static double lay_out_halves(bm_matrix *matrix) {
    if (WIDENS_SLOWLY && matrix->depth <= MOST_WIDENED_DEPTH) matrix->scratch_bytes = 4 * PANEL_WIDTH * matrix->depth;
    return lay_out(matrix);
}

static void multiply_widened(const bm_gemm_job *job) {
    if (job->rows.count <= 2 * TILE_ROWS || !job->matrix->scratch_bytes || !job->scratch) {
        multiply_halves(job);
        return;
    }
    bm_gemm_job part = *job;
    float *widened = job->scratch;
    for (int64_t column = 0; column < job->columns.count; column += PANEL_WIDTH) {
        part.columns = bm_some_columns(job->columns, column, column + PANEL_WIDTH);
        const uint8_t *halves = part.columns.weights;
        const int64_t count = bm_round_up(part.columns.count, LANES) * job->matrix->depth;
#pragma GCC unroll 4
        for (int64_t at = 0; at < count; at += LANES) vf_store(widened + at, vf_load_halves(halves + 2 * at));
        part.columns.weights = (const uint8_t *)widened, part.columns.column_bytes *= 2, part.is_cached = true;
        part.outputs = bm_outputs_from(job->outputs, 0, column);
        multiply_floats(&part);
    }
}

// One wide panel is as many of this set's as a wide tile takes, with their rows interleaved.
static void multiply_wide_panels(const bm_gemm_job *job) {
    const tile_shape shape = {1, PANEL_VECTORS, MOST_PANELS, HALVES};
    const int step_bytes = BUSY_SUMS * vector_weight_bytes(HALVES);
    const uint8_t *input = bm_row_at(&job->rows, 0), *weights = job->columns.weights;
    for (int64_t column = 0; column < job->columns.count; column += BUSY_SUMS * LANES) {
        tile_sums sums = {0};
        for (int64_t segment = 0; segment < job->rows.segments; segment++)
            for (int64_t k = 0; k < job->rows.length; k++, weights += step_bytes) {
                BM_UNROLLED (line, step_bytes / BM_CACHE_LINE)
                    __builtin_prefetch(weights + BM_PREFETCH_BYTES + line * BM_CACHE_LINE);
                take_step(sums, &input, job->rows.segment_offsets[segment] + 4 * k, weights, step_bytes / MOST_PANELS,
                          shape);
            }
        BM_UNROLLED (panel, MOST_PANELS) finish_sums(job, sums[panel], 0, column + panel * PANEL_WIDTH, shape);
    }
}

// ---- Groups side by side. A segment is one tap, and the job's rows start at the input of its first column.

// What `pick_lanes` takes to give each lane the first input of its group. Adding PICK_STEP moves on to the next input.
// A shuffle of bytes is the faster instruction, and serves as long as a group lies within a 16-byte block.
enum { PICKS_BYTES = LANES <= 8, PICK_STEP = PICKS_BYTES ? 0x04040404 : 1 };

BM_INLINE vi first_picks(int lanes_per_group) {
    const vi lanes = vi_lane_numbers() & -lanes_per_group;
    return PICKS_BYTES ? (lanes & 3) * PICK_STEP + 0x03020100 : lanes;
}

BM_INLINE vf pick_lanes(vi inputs, vi picks) {
    return (vf)(PICKS_BYTES ? vi_shuffle_bytes(inputs, picks) : vi_permute(inputs, picks));
}

// A group that `fills_vector` needs only a broadcast.
BM_INLINE void groups_tile(const bm_gemm_job *job, int64_t first_row, int64_t column, int rows, int vectors,
                           bool fills_vector) {
    const uint8_t *weights = job->columns.weights + column * job->columns.column_bytes, *inputs[MOST_TILE_ROWS];
    vf sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    BM_UNROLLED (row, rows) inputs[row] = bm_row_at(&job->rows, first_row + row) + 4 * column;
    FOR_EACH_SUM sums[row][v] = (vf){0};
    prefetch_outputs(&job->outputs, first_row * job->outputs.pitch + column, rows, vectors);
    const int32_t *segment = job->rows.segment_offsets, *last_segment = segment + job->rows.segments;
    do {
        int64_t offset = *segment;
        const int64_t end = offset + 4 * job->rows.length;
        vi picks = first_picks(job->rows.length);
        do {
            FOR_EACH_SUM {
                const uint8_t *input = inputs[row] + (fills_vector ? offset : *segment) + v * VECTOR_BYTES;
                const vf picked = fills_vector ? vf_splat(*(const float *)input) : pick_lanes(vi_load(input), picks);
                sums[row][v] = vf_fma(picked, vf_load(weights + v * VECTOR_BYTES), sums[row][v]);
            }
            weights += vectors * VECTOR_BYTES, picks += PICK_STEP;
            if (!fills_vector) BM_OPAQUE(segment); // or GCC loads the inputs once, and spills them
        } while ((offset += 4) < end);
    } while (++segment < last_segment);
    finish_sums(job, sums, first_row, column, (tile_shape){rows, vectors, 1, FLOATS});
}

BM_INLINE void groups_panel(const bm_gemm_job *job, int64_t column, int vectors, bool fills_vector) {
#define GROUPS_TILE(n) groups_tile(job, pixel, column, n, vectors, fills_vector)
    BM_FOR_EACH_TILE(job->rows.count, TILE_ROWS, GROUPS_TILE);
}

static void multiply_groups(const bm_gemm_job *job) {
#define GROUPS_PANEL(n)                                                                                                \
    job->rows.length == LANES ? groups_panel(job, column, n, true) : groups_panel(job, column, n, false)
    for (int64_t column = 0; column < job->columns.count; column += PANEL_WIDTH)
        BM_WITH_CONSTANT(bm_min(bm_divide_up(job->columns.count - column, LANES), PANEL_VECTORS), PANEL_VECTORS,
                         GROUPS_PANEL);
}

#define KERNEL(...)                                                                                                    \
    {.isa = BM_ISA_NUMBER, .rows = TILE_ROWS, .width = PANEL_WIDTH, .pack = pack, .unpack = unpack, __VA_ARGS__}
const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_floats) = KERNEL(.name = "gemm_f32", .lay_out = lay_out,
                                                              .multiply = multiply_floats);
const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_groups) = KERNEL(.name = "grouped_f32", .lay_out = lay_out_groups,
                                                              .multiply = multiply_groups);
const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_halves) = KERNEL(.name = "gemm_f16", .lay_out = lay_out_halves,
                                                              .multiply = WIDENS_SLOWLY ? multiply_widened
                                                                                        : multiply_halves,
                                                              .multiply_wide_panels = multiply_wide_panels);
