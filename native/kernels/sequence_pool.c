#include "kernels/sequence_pool.h"

#include "simd/simd.h"

#include <math.h>

enum { STRIP_VECTORS = 8 };

static bool in_order(const int64_t *offsets, int64_t sequences) {
    typedef int64_t vl __attribute__((vector_size(VECTOR_BYTES)));
    vl decreases = {0};
    int64_t index = 0, any = 0;
    for (; index + LANES / 2 <= sequences; index += LANES / 2)
        decreases |= (vl)vi_load(offsets + index) > (vl)vi_load(offsets + index + 1);
    for (; index < sequences; index++) any |= offsets[index] > offsets[index + 1];
    for (int lane = 0; lane < LANES / 2; lane++) any |= decreases[lane];
    return !any;
}

// One strip of columns of each sequence. Its last vector has `last_lanes`.
BM_INLINE void strips(const bm_sequence_pool_options *options, const float *x, const int64_t *offsets,
                      int64_t sequences, float *output, int vectors, int last_lanes, bool maximum) {
    const int64_t width = options->width;
    const bm_sequence_mode mode = options->mode;
    for (int64_t sequence = 0; sequence < sequences; sequence++, output += width) {
        int64_t first = offsets[sequence], end = offsets[sequence + 1];
        vf totals[STRIP_VECTORS];
#define LOAD(v) (v < vectors - 1 ? vf_load(row + v * LANES) : vf_load_lanes(row + v * LANES, last_lanes))
        if (first == end) {
            BM_UNROLLED (v, vectors) totals[v] = vf_splat(options->pad_value);
        } else {
            if (mode >= BM_FIRST) first = mode == BM_FIRST ? first : end - 1, end = first + 1;
            const float *row = x + first * width, *stop = x + end * width;
            BM_UNROLLED (v, vectors) totals[v] = LOAD(v);
            while ((row += width) < stop)
                BM_UNROLLED (v, vectors) totals[v] = maximum ? vf_maximum(totals[v], LOAD(v)) : totals[v] + LOAD(v);
            if (maximum) {
                BM_UNROLLED (v, vectors) totals[v] += 0.0f; // -0 becomes +0
            } else if (mode == BM_AVERAGE || mode == BM_SQRT) {
                const float rows = end - first, factor = 1.0f / (mode == BM_SQRT ? sqrtf(rows) : rows);
                BM_UNROLLED (v, vectors) totals[v] *= factor;
            }
        }
        BM_UNROLLED (v, vectors - 1) vf_store(output + v * LANES, totals[v]);
        vf_store_lanes(output + (vectors - 1) * LANES, totals[vectors - 1], last_lanes);
    }
}

static void reduce(const bm_sequence_pool_options *options, const float *x, const int64_t *offsets, int64_t sequences,
                   float *output) {
    const int64_t width = options->width, all_vectors = bm_divide_up(width, LANES),
                  parts = bm_divide_up(all_vectors, STRIP_VECTORS);
    // Rows of several strips are finished one sequence at a time, while they are in cache.
    const int64_t together = parts == 1 ? sequences : 1;
    for (int64_t sequence = 0; sequence < sequences; sequence += together) {
        for (int64_t column = 0; column < width; column += STRIP_VECTORS * LANES) {
            const int vectors = bm_min(bm_divide_up(width - column, LANES), STRIP_VECTORS);
            const int last_lanes = bm_min(width - column - (vectors - 1) * LANES, LANES);
            float *results = output + sequence * width + column;
            BM_UNROLLED (fewer, STRIP_VECTORS) {
                if (vectors != STRIP_VECTORS - fewer) continue;
                if (options->mode == BM_MAX)
                    strips(options, x + column, offsets + sequence, together, results, STRIP_VECTORS - fewer,
                           last_lanes, true);
                else
                    strips(options, x + column, offsets + sequence, together, results, STRIP_VECTORS - fewer,
                           last_lanes, false);
            }
        }
    }
}

const bm_sequence_pool_kernels BM_FOR_THIS_ISA(bm_sequence_pool) = {in_order, reduce};
