// The tiles of the grouped algorithm, which algorithm.c explains.
#include "conv/int8/tile.h"

enum { PASSES = 4 / DOT_DEPTH };

// Without a byte dot product, one pass takes the even bytes as words, and a second the odd ones.
BM_INLINE vi operand(vi bytes, int pass) {
    return PASSES == 1 ? bytes : (vi)(pass ? (vu16)bytes >> 8 : (vu16)bytes & 255);
}

BM_INLINE void grouped_tile(const bm_conv_job *job, int64_t first, int rows, bool permutes) {
    vi sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    start_sums(job, sums, rows, MOST_TILE_VECTORS);
    const uint8_t *windows[MOST_TILE_ROWS], *weights = job->weights;
    BM_UNROLLED (row, rows) windows[row] = job->input + job->pixel_offsets[first + row];

    int64_t round = 0;
    do {
        const vi sources = permutes ? vi_load(job->lane_sources + round * LANES) : (vi){0};
        BM_UNROLLED (pass, PASSES) {
            const int32_t *step = job->step_offsets, *end = step + job->steps;
            do {
                const int64_t offset = *step;
                vi weight[MOST_TILE_VECTORS];
                BM_UNROLLED (v, MOST_TILE_VECTORS) weight[v] = vi_load(weights + v * VECTOR_BYTES);
                BM_UNROLLED (row, rows) {
                    vi input = vi_load(windows[row] + offset);
                    input = operand(permutes ? vi_permute(input, sources) : input, pass);
                    BM_UNROLLED (v, MOST_TILE_VECTORS) sums[row][v] = vi_dot(sums[row][v], input, weight[v]);
                }
                weights += MOST_TILE_VECTORS * VECTOR_BYTES;
            } while (++step < end);
        }
    } while (permutes && ++round < job->rounds);
    finish_sums(job, sums, rows, MOST_TILE_VECTORS, BM_BY_LANE, (bm_places){.first = first * job->output_pitch},
                rows == GROUPED_ROWS);
}

BM_INLINE void grouped(const bm_conv_job *job, bool permutes) {
#define TILE(rows) grouped_tile(job, pixel, rows, permutes)
    BM_FOR_EACH_TILE(job->pixels, GROUPED_ROWS, TILE);
}

BM_NOINLINE void permuting(const bm_conv_job *job) { grouped(job, true); }
BM_NOINLINE void in_place(const bm_conv_job *job) { grouped(job, false); }

void BM_FOR_THIS_ISA(bm_grouped)(const bm_conv_job *job) { job->lane_sources ? permuting(job) : in_place(job); }
