// A float32 product with very few columns, such as the last layer of a ranker. The usual tile gives each lane a column
// of its own, and would leave most lanes idle. Here the lanes share one sum instead, as 16 partial sums on every CPU.
// The weights are packed as [column][depth].
#include "gemm/epilogue.h"
#include "gemm/transpose.h"

enum {
    SUMS = 16,
    ROWS = 4,
    MOST_COLUMNS = 4,
    LEAST_DEPTH_PER_COLUMN = 16, // adding the partial sums up takes as long as this much depth does in the usual tile
};

static double lay_out(bm_matrix *matrix) {
    if (!matrix->arithmetic.may_split_sums || matrix->has_segments || matrix->groups > 1) return BM_UNSUITED;
    if (matrix->columns > MOST_COLUMNS || matrix->depth < LEAST_DEPTH_PER_COLUMN * bm_max(matrix->columns, 2))
        return BM_UNSUITED;
    matrix->column_unit = 1, matrix->column_bytes = 4 * matrix->depth;
    return (double)matrix->depth * matrix->columns / 8; // less than the usual tile's cost, on every CPU
}

static void pack(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed) {
    copy_elements(packed, 4, matrix->column_bytes, weights->values, 4 * weights->depth_stride,
                  4 * weights->column_stride, matrix->depth, count, 4);
}

// The rows' sums do not wait for each other, and share the loads of the weights.
BM_INLINE void compute_tile(const bm_gemm_job *job, int64_t first_row, int rows) {
    const int64_t depth = job->rows.length;
    const int vectors = SUMS / LANES;
    const float *weights = (const float *)job->columns.weights, *x[ROWS];
    vf values[ROWS][MOST_TILE_VECTORS];
    BM_UNROLLED (row, rows) x[row] = (const float *)bm_row_at(&job->rows, first_row + row), values[row][0] = (vf){0};
    for (int column = 0; column < job->columns.count; column++, weights += depth) {
        vf sums[ROWS][SUMS / LANES] = {0};
#define ADD_PRODUCTS(load) FOR_EACH_SUM sums[row][v] = vf_fma(load(x[row]), load(weights), sums[row][v])
#define WHOLE(from) vf_load(from + at + v * LANES)
#define PARTIAL(from) vf_load_or(from, at + v * LANES, depth, (vf){0})
        int64_t at = 0;
        for (; at + SUMS <= depth; at += SUMS) ADD_PRODUCTS(WHOLE);
        if (at < depth) ADD_PRODUCTS(PARTIAL);
        BM_UNROLLED (row, rows)
            values[row][0] = vf_select(vi_lane_numbers() == column, vf_fold_sums(sums[row], SUMS), values[row][0]);
    }
    finish_tile(&job->outputs, values, rows, 1,
                (tile_place){first_row * job->outputs.pitch, 0, rows, job->columns.count}, false);
}

static void multiply(const bm_gemm_job *job) {
#define TILE(n) compute_tile(job, row, n)
    for (int64_t row = 0; row < job->rows.count; row += ROWS)
        BM_WITH_CONSTANT(bm_min(ROWS, job->rows.count - row), ROWS, TILE);
}

const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_narrow) = {"narrow_f32", BM_ISA_NUMBER,       ROWS, MOST_COLUMNS, lay_out,
                                                        pack,         .multiply = multiply};
