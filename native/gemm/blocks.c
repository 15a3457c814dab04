// The product with weights of 2, 4 or 8 bits, which stay that small in memory. A slab of one panel at a time becomes
// floats again, for the float32 kernel to multiply.
//
// For each block of the depth, a panel has the columns' float32 scales, their zero points, and then rows of bytes. A
// byte holds consecutive weights of one column, the first in its low bits. The last block is whole.
#include "gemm/gemm.h"
#include "gemm/step.h"
#include "gemm/transpose.h"

enum { SLAB_DEPTH = 256, SLAB_BYTES = 4 * SLAB_DEPTH * PANEL_WIDTH, FACTOR_BYTES = 8 };

// Of one column.
BM_INLINE int64_t block_bytes(const bm_matrix *matrix) {
    return matrix->arithmetic.block * matrix->arithmetic.bits / 8;
}

static double lay_out(bm_matrix *matrix) {
    if (matrix->has_segments || matrix->groups > 1) return BM_UNSUITED;
    matrix->column_unit = PANEL_WIDTH;
    matrix->column_bytes = bm_divide_up(matrix->depth, matrix->arithmetic.block) * (FACTOR_BYTES + block_bytes(matrix));
    matrix->row_bytes = 4 * PANEL_WIDTH, matrix->scratch_bytes = SLAB_BYTES;
    return (matrix->depth + 4.0) * bm_divide_up(matrix->columns, LANES);
}

static void pack(bm_matrix *matrix, const bm_weights *weights, int64_t count, void *packed) {
    const int64_t blocks = bm_divide_up(matrix->depth, matrix->arithmetic.block), bytes = block_bytes(matrix);
    uint8_t *to = memset(packed, 0, bm_packed_bytes(matrix, count));
    for (int64_t first = 0; first < count; first += PANEL_WIDTH)
        for (int64_t block = 0; block < blocks; block++, to += (FACTOR_BYTES + bytes) * PANEL_WIDTH) {
            const int columns = bm_min(PANEL_WIDTH, count - first);
            for (int i = 0; i < columns; i++) {
                ((float *)to)[i] = weights->scales[(first + i) * blocks + block];
                ((float *)to)[PANEL_WIDTH + i] = weights->zero_points[(first + i) * blocks + block];
            }
            const uint8_t *from = (const uint8_t *)weights->values + first * weights->column_stride +
                                  block * bytes * weights->depth_stride;
            copy_elements(to + FACTOR_BYTES * PANEL_WIDTH, PANEL_WIDTH, 1, from, weights->depth_stride,
                          weights->column_stride, bytes, columns, 1);
        }
}

// Rows [first, first + rows) of a block.
BM_INLINE void dequantize_rows(const uint8_t *block, int64_t first, int64_t rows, int bits, float *to) {
    const float *factors = (const float *)block;
    const uint8_t *bytes = block + (FACTOR_BYTES + first * bits / 8) * PANEL_WIDTH;
    for (int64_t k = 0; k < rows; k += 8 / bits, bytes += PANEL_WIDTH)
        BM_UNROLLED (v, PANEL_VECTORS) {
            const vi packed = vi_widen_u8(vi_load_bytes(bytes + v * LANES, LANES));
            const vf scale = vf_load(factors + v * LANES), zero_point = vf_load(factors + PANEL_WIDTH + v * LANES);
            BM_UNROLLED (i, 8 / bits) {
                const vf integer = vf_from_vi(packed >> i * bits & ((1 << bits) - 1));
                vf_store(to + (k + i) * PANEL_WIDTH + v * LANES, (integer - zero_point) * scale);
            }
        }
}

// It may write rows past `depth`, within the slab.
static void dequantize_slab(const bm_matrix *matrix, const uint8_t *panel, int64_t first, int64_t depth, float *slab) {
    const int64_t block = matrix->arithmetic.block, rows = bm_min(block, SLAB_DEPTH), bits = matrix->arithmetic.bits;
    const int shift = __builtin_ctzll(block);
    for (int64_t k = first; k < first + depth; k += rows) {
#define DEQUANTIZE(n)                                                                                                  \
    dequantize_rows(panel + (k >> shift) * (FACTOR_BYTES + block_bytes(matrix)) * PANEL_WIDTH, k & (block - 1), rows,  \
                    n, slab + (k - first) * PANEL_WIDTH)
        bits == 2 ? DEQUANTIZE(2) : bits == 4 ? DEQUANTIZE(4) : DEQUANTIZE(8);
    }
}

// The sums wait in scratch from one slab to the next, and only the last slab's go through the epilogue.
static void multiply(const bm_gemm_job *job) {
    const int64_t depth = job->matrix->depth;
    float *slab = job->scratch, *sums = slab + SLAB_DEPTH * PANEL_WIDTH;
    bm_gemm_job part = {.rows = job->rows, .start_pitch = PANEL_WIDTH, .is_cached = true};
    for (int64_t column = 0; column < job->columns.count; column += PANEL_WIDTH)
        for (int64_t k = 0; k < depth; k += SLAB_DEPTH) {
            part.rows.first = job->rows.first + 4 * k, part.rows.length = bm_min(SLAB_DEPTH, depth - k);
            dequantize_slab(job->matrix, job->columns.weights + column * job->columns.column_bytes, k, part.rows.length,
                            slab);
            part.columns = bm_unpacked_columns(slab, bm_min(PANEL_WIDTH, job->columns.count - column), 4 * PANEL_WIDTH);
            part.start = k ? sums : NULL;
            part.outputs = k + SLAB_DEPTH < depth ? (bm_outputs){.first = sums, .pitch = PANEL_WIDTH}
                                                  : bm_outputs_from(job->outputs, 0, column);
            BM_FOR_THIS_ISA(bm_gemm_floats).multiply(&part);
        }
}

const bm_gemm_kernel BM_FOR_THIS_ISA(bm_gemm_blocks) = {"gemm_blocks", BM_ISA_NUMBER, TILE_ROWS,           PANEL_WIDTH,
                                                        lay_out,       pack,          .multiply = multiply};
