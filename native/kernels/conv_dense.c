// Dense tiles: each step broadcasts 4 bytes of each pixel's window against a row of the block's weights.
#include "kernels/conv_tile.h"

#define FULL_ROWS(vectors) ((vectors) * 8 <= VECTOR_REGISTERS * 3 / 4 ? 8 : 6)

enum { HAS_PAIRS = DOT_DEPTH == 2 && VECTOR_BYTES > 16 };

BM_INLINE void take_steps(const bm_conv_job *job, vi sums[][TILE_VECTORS], int64_t first, int rows, int vectors,
                          bool in_pairs) {
    const uint8_t *windows[MAX_TILE_ROWS];
    BM_UNROLLED (row, rows) windows[row] = job->input + job->pixel_offsets[first + row];
    // Weights often come from far away. The first tiles each fetch one vector in every row of the next block's.
    const int64_t tile = first / FULL_ROWS(vectors),
                  ahead = tile < vectors ? (job->steps * vectors + tile) * VECTOR_BYTES : 0;
    const bm_step_span *span = job->spans;
    do {
        const int32_t *step = span->offsets, *end = step + span->count;
        const uint8_t *weights = job->weights + span->first * vectors * VECTOR_BYTES;
        do {
            broadcast_step(sums, windows, *step, weights, rows, vectors, in_pairs);
            if (rows == FULL_ROWS(vectors)) __builtin_prefetch(weights + ahead, 0, 2);
            if (rows <= 2) // so few pixels wait for their own weights
                BM_UNROLLED (line, bm_divide_up(vectors * VECTOR_BYTES, BM_CACHE_LINE))
                    __builtin_prefetch(weights + BM_PREFETCH_BYTES + line * BM_CACHE_LINE);
            weights += vectors * VECTOR_BYTES;
        } while (++step < end);
    } while (++span < job->spans + job->span_count);
}

BM_INLINE void dense_tile(const bm_conv_job *job, int64_t first, int rows, int vectors) {
    vi sums[MAX_TILE_ROWS][TILE_VECTORS];
    start_sums(job, sums, rows, vectors);
    if (DOT_DEPTH == 4 && __builtin_expect(job->window_sums != NULL, false))
        BM_UNROLLED (v, vectors) {
            vu zero = (vu)channel_values(job, BM_WEIGHT_ZERO, v);
            BM_UNROLLED (row, rows)
                sums[row][v] = (vi)((vu)sums[row][v] - zero * (uint32_t)job->window_sums[first + row]);
        }

    if (HAS_PAIRS && job->in_pairs)
        take_steps(job, sums, first, rows, vectors, true);
    else
        take_steps(job, sums, first, rows, vectors, false);

    const bm_places at = {first * job->output_pitch, job->output_offsets + (job->output_pitch ? 0 : first)};
    finish_sums(job, sums, rows, vectors, BM_BY_VECTOR, at, rows == FULL_ROWS(vectors));
}

BM_INLINE void dense(const bm_conv_job *job, int vectors) {
#define TILE(rows) dense_tile(job, pixel, rows, vectors)
    BM_FOR_EACH_TILE(job->pixels, FULL_ROWS(vectors), TILE);
}

static void dense_1(const bm_conv_job *job) { dense(job, 1); }
static void dense_2(const bm_conv_job *job) { dense(job, 2); }
#if VECTOR_REGISTERS == 32
static void dense_3(const bm_conv_job *job) { dense(job, 3); }
static void dense_4(const bm_conv_job *job) { dense(job, 4); }
#endif

const bm_dense_kernels BM_FOR_THIS_ISA(bm_dense) = {
#if VECTOR_REGISTERS == 32
    .by_vectors = {NULL, dense_1, dense_2, dense_3, dense_4},
#else
    .by_vectors = {NULL, dense_1, dense_2},
#endif
};
