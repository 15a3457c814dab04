// One job of a batched product, panel by panel. A sum that is deeper than a panel waits in the output for the next one.
#include "matmul/batched.h"
#include "matmul/float_tile.h"

typedef struct {
    bm_float_rows a, b;
    int64_t a_step, depth, y_pitch;
    float *y;
    int columns;
    bool continues, as_integers;
} tile;

BM_INLINE void multiply_tile(const tile *at, int rows, int vectors) {
#define FOR_EACH_SUM                                                                                                   \
    BM_UNROLLED (row, rows)                                                                                            \
        BM_UNROLLED (v, vectors)
    const int last_lanes = at->columns - (vectors - 1) * LANES;
    const int64_t pitch = at->y_pitch;
    float *y = at->y;
#define PLACE y + row *pitch + v *LANES
#define SO_FAR (v < vectors - 1 ? vf_load(PLACE) : vf_load_lanes(PLACE, last_lanes))
    vf sums[TILE_ROWS][TILE_VECTORS];
    FOR_EACH_SUM sums[row][v] = (vf){0};
    if (at->continues && !at->as_integers) FOR_EACH_SUM sums[row][v] = SO_FAR;
    add_products(sums, at->a, at->a_step, at->b, at->depth, rows, vectors);
    if (at->as_integers)
        FOR_EACH_SUM sums[row][v] = (vf)((vu)vi_round(sums[row][v]) + (at->continues ? (vu)SO_FAR : (vu){0}));
    FOR_EACH_SUM vf_store_within(PLACE, 0, v < vectors - 1 ? LANES : last_lanes, sums[row][v]);
}

BM_INLINE void multiply_rows(const tile *at, int rows) {
#define TILE(n) multiply_tile(at, rows, n)
    BM_WITH_CONSTANT(bm_divide_up(at->columns, LANES), TILE_VECTORS, TILE);
}

// The part of the right operand from row `first` on, as rows of whole vectors. Either its rows or its columns are
// contiguous.
static bm_float_rows stage(const bm_matmul_job *job, int64_t first, int64_t depth, int64_t first_column, int columns) {
    const bm_matrices *layout = &job->options->b;
    const float *b = job->b + first * layout->row_stride + first_column * layout->column_stride;
    if (layout->column_stride != 1) {
        for (int column = 0; column < bm_round_up(columns, LANES); column += 4) {
            const int count = bm_clamp(columns - column, 0, 4);
            const bm_float_rows from = {b + (count ? column : 0) * layout->column_stride, layout->column_stride};
            transpose_four(from, count, depth, job->panel + column);
        }
    } else if (job->rows <= 2 * TILE_ROWS && columns % LANES == 0) {
        return (bm_float_rows){b, layout->row_stride}; // too few tiles would read a copy to repay it
    } else {
        for (int64_t k = 0; k < depth; k++, b += layout->row_stride)
            for (int i = 0; i < columns; i += LANES)
                vf_store(job->panel + k * TILE_WIDTH + i, vf_load_or(b, i, columns, (vf){0}));
    }
    return (bm_float_rows){job->panel, TILE_WIDTH};
}

BM_INLINE void dequantize_rows(const uint8_t *bytes, const float *scales, int64_t rows, int bits, float *to) {
    for (int64_t k = 0; k < rows; k += 8 / bits, bytes += BM_MATMUL_WIDTH)
        BM_UNROLLED (v, TILE_VECTORS) {
            const vi packed = vi_widen_u8(vi_load_bytes(bytes + v * LANES, LANES));
            const vf scale = vf_load(scales + v * LANES), zero_point = vf_load(scales + BM_MATMUL_WIDTH + v * LANES);
            BM_UNROLLED (i, 8 / bits) {
                const vf integer = vf_from_vi(packed >> i * bits & ((1 << bits) - 1));
                vf_store(to + (k + i) * TILE_WIDTH + v * LANES, (integer - zero_point) * scale);
            }
        }
}

// The same for weights of a few bits, from row `first` on. It may write rows past `depth`, within the panel.
static bm_float_rows stage_integers(const bm_matmul_job *job, int64_t first, int64_t depth, int64_t column) {
    const bm_matmul_options *options = job->options;
    const int64_t panel = column / BM_MATMUL_WIDTH, within = column % BM_MATMUL_WIDTH;
    const int64_t rows = bm_min(options->block, BM_MATMUL_DEPTH);
    const uint8_t *bytes = job->integers + panel * bm_panel_bytes(options) + within;
    const float *scales = job->scales + panel * bm_panel_scales(options) + within;
    for (int64_t k = first; k < first + depth; k += rows) {
#define DEQUANTIZE(n)                                                                                                  \
    dequantize_rows(bytes + k * n / 8 * BM_MATMUL_WIDTH, scales + k / options->block * 2 * BM_MATMUL_WIDTH, rows, n,   \
                    job->panel + (k - first) * TILE_WIDTH)
        options->bits == 2 ? DEQUANTIZE(2) : options->bits == 4 ? DEQUANTIZE(4) : DEQUANTIZE(8);
    }
    return (bm_float_rows){job->panel, TILE_WIDTH};
}

static void multiply(const bm_matmul_job *job) {
    const bm_matmul_options *options = job->options;
    tile at = {.a.pitch = options->a.row_stride,
               .a_step = options->a.column_stride,
               .y_pitch = options->y.row_stride,
               .as_integers = options->as_integers};
    for (int64_t k = 0; k < bm_max(options->depth, 1); k += BM_MATMUL_DEPTH)
        for (int64_t column = 0; column < job->columns; column += TILE_WIDTH) {
            at.continues = k > 0;
            at.depth = bm_min(BM_MATMUL_DEPTH, options->depth - k);
            at.columns = bm_min(TILE_WIDTH, job->columns - column);
            at.b =
                options->bits ? stage_integers(job, k, at.depth, column) : stage(job, k, at.depth, column, at.columns);
            for (int64_t row = 0, rows; row < job->rows; row += rows) {
                rows = next_tile_rows(job->rows - row);
                at.a.first = job->a + row * at.a.pitch + k * at.a_step;
                at.y = job->y + row * at.y_pitch + column;
#define WITH_ROWS(n) multiply_rows(&at, n)
                BM_WITH_CONSTANT(rows, TILE_ROWS, WITH_ROWS);
            }
        }
}

const bm_matmul_kernels BM_FOR_THIS_ISA(bm_matmul) = {multiply};
