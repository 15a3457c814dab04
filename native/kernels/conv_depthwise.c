// Depthwise tiles: the bytes of DOT_DEPTH taps are interleaved, so that one dot product covers them all.
#include "kernels/conv_tile.h"

enum { FULL_ROWS = VECTOR_REGISTERS == 32 ? 6 : 2 };

// One vector of channels from each of a bundle's taps becomes four vectors of operands, in the order BM_BY_BLOCK.
BM_INLINE void interleave(vi operands[TILE_VECTORS], const uint8_t *const taps[DOT_DEPTH], int64_t offset) {
    vi tap[DOT_DEPTH];
    BM_UNROLLED (i, DOT_DEPTH) tap[i] = vi_load(taps[i] + offset);
    BM_UNROLLED (v, TILE_VECTORS) {
        vi pairs = vi_zip_u8(tap[0], tap[1], v / 2);
        operands[v] = DOT_DEPTH == 4
                          ? vi_zip_u16(pairs, vi_zip_u8(tap[DOT_DEPTH - 2], tap[DOT_DEPTH - 1], v / 2), v % 2)
                          : vi_zip_u8(pairs, (vi){0}, v % 2);
    }
}

BM_INLINE void depthwise_tile(const bm_conv_job *job, const uint8_t *input, int64_t at, int rows, int span,
                              int stride) {
    vi sums[MAX_TILE_ROWS][TILE_VECTORS];
    start_sums(job, sums, rows, TILE_VECTORS);
    const int64_t column_step = span == 1 ? job->pixel_step : job->column_step;
    const uint8_t *weights = job->weights;
    const int32_t *step = job->step_offsets, *end = step + job->steps * DOT_DEPTH;
    do {
        const uint8_t *taps[DOT_DEPTH];
        BM_UNROLLED (i, DOT_DEPTH) taps[i] = input + step[i];
        BM_UNROLLED (column, (rows - 1) * stride + span) {
            vi operands[TILE_VECTORS];
            interleave(operands, taps, column * column_step);
            // Loading a weight again is cheaper than the spill that keeping it would cause.
            if (span > 1) __asm__("" : "+r"(weights));
            BM_UNROLLED (row, rows) {
                const int tap = column - row * stride;
                if (tap < 0 || tap >= span) continue;
                BM_UNROLLED (v, TILE_VECTORS)
                    sums[row][v] =
                        vi_dot(sums[row][v], operands[v], vi_load(weights + (tap * TILE_VECTORS + v) * VECTOR_BYTES));
            }
        }
        weights += span * TILE_VECTORS * VECTOR_BYTES;
    } while ((step += DOT_DEPTH) < end);
    finish_sums(job, sums, rows, TILE_VECTORS, BM_BY_BLOCK, at);
}

BM_INLINE void depthwise(const bm_conv_job *job, int span, int stride) {
    for (int64_t line = 0; line < job->lines; line++) {
        const uint8_t *input = job->input + job->pixel_offsets[line * job->line_pixels];
#define TILE(pixel, rows)                                                                                              \
    depthwise_tile(job, input + pixel * job->pixel_step, line * job->line_pitch + pixel * job->output_pitch, rows,     \
                   span, stride)
        FOR_EACH_TILE(job->pixels, FULL_ROWS, TILE);
    }
}

static void depthwise_any(const bm_conv_job *job) { depthwise(job, 1, 1); }

#if DOT_DEPTH == 4
static void depthwise_3_by_1(const bm_conv_job *job) { depthwise(job, 3, 1); }
static void depthwise_3_by_2(const bm_conv_job *job) { depthwise(job, 3, 2); }
static void depthwise_5_by_1(const bm_conv_job *job) { depthwise(job, 5, 1); }
static void depthwise_7_by_1(const bm_conv_job *job) { depthwise(job, 7, 1); }

const bm_depthwise_kernels BM_FOR_THIS_ISA(bm_depthwise) = {5,
                                                            {{1, 1, depthwise_any},
                                                             {3, 1, depthwise_3_by_1},
                                                             {3, 2, depthwise_3_by_2},
                                                             {5, 1, depthwise_5_by_1},
                                                             {7, 1, depthwise_7_by_1}}};
#else
// Interleaving two taps is too cheap to be worth sharing.
const bm_depthwise_kernels BM_FOR_THIS_ISA(bm_depthwise) = {1, {{1, 1, depthwise_any}}};
#endif
