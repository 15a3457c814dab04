// The depthwise tile for any window: each step interleaves DOT_DEPTH taps and multiplies them.
#include "conv/int8/depthwise/interleave.h"

BM_INLINE void depthwise_tile(const bm_conv_job *job, const uint8_t *input, int64_t at, int rows) {
    vi sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    start_sums(job, sums, rows, MOST_TILE_VECTORS);
    const vi *weights = (const vi *)job->weights;
    const int32_t *step = job->step_offsets, *end = step + job->steps * DOT_DEPTH;
    do {
        BM_UNROLLED (row, rows) {
            vi taps[DOT_DEPTH], operands[MOST_TILE_VECTORS];
            BM_UNROLLED (i, DOT_DEPTH) taps[i] = vi_load_once(input + row * job->pixel_step + step[i]);
            interleave(operands, taps, DOT_DEPTH);
            if (VECTOR_REGISTERS < 32) BM_OPAQUE(weights);
            BM_UNROLLED (v, MOST_TILE_VECTORS) sums[row][v] = vi_dot(sums[row][v], operands[v], weights[v]);
        }
        weights += MOST_TILE_VECTORS;
    } while ((step += DOT_DEPTH) < end);
    finish_sums(job, sums, rows, MOST_TILE_VECTORS, BM_BY_BLOCK, (bm_places){.first = at}, rows == DEPTHWISE_ROWS);
}

void BM_FOR_THIS_ISA(bm_depthwise)(const bm_conv_job *job) {
    for (int64_t line = 0; line < job->lines; line++) {
        const uint8_t *input = job->input + job->pixel_offsets[line * job->line_pixels];
#define TILE(rows)                                                                                                     \
    depthwise_tile(job, input + pixel * job->pixel_step, line * job->line_pitch + pixel * job->output_pitch, rows)
        BM_FOR_EACH_TILE(job->pixels, DEPTHWISE_ROWS, TILE);
    }
}
