// The tiles of the dense algorithms, which dense.h explains.
#include "conv/int8/tile.h"
#include "gemm/byte_matrices.h"

#define FULL_ROWS(vectors) ((vectors) * MOST_TILE_ROWS <= PANEL_VECTORS * TILE_ROWS ? MOST_TILE_ROWS : TILE_ROWS)

typedef struct {
    const uint8_t *windows[MOST_TILE_ROWS], *weights;
    const int32_t *step;
    int64_t ahead; // bytes from the weights to those that the tile prefetches
} cursor;

BM_INLINE void take_step(cursor *at, vi sums[][MOST_TILE_VECTORS], int rows, int vectors, step_kind kind) {
    const int steps = kind == MATRICES ? 2 : 1, step_bytes = steps * vectors * VECTOR_BYTES;
    const int64_t offset = *at->step;
#if HAS_BYTE_MATRICES
    vi pairs[MOST_TILE_ROWS / 2];
    if (kind == MATRICES) {
        BM_UNROLLED (pair, (rows + 1) / 2)
            pairs[pair] =
                load_pair(at->windows[2 * pair] + offset, at->windows[bm_min(2 * pair + 1, rows - 1)] + offset);
        matrix_step(sums, pairs, at->weights, rows, vectors);
    }
#endif
    if (kind != MATRICES)
        broadcast_step(sums, at->windows, kind == EVEN_BYTES ? 2 * offset : offset, at->weights, rows, vectors, kind);
    if (kind == EVEN_BYTES) {
        BM_OPAQUE(at->weights);
        broadcast_step(sums, at->windows, 2 * offset + 4, at->weights, rows, vectors, ODD_BYTES);
    }
    if (rows == FULL_ROWS(vectors))
        BM_UNROLLED (step, steps) __builtin_prefetch(at->weights + at->ahead + step * vectors * VECTOR_BYTES, 0, 2);
    if (rows <= 2) // so few pixels have too little work to hide the wait for this block's weights
        BM_UNROLLED (line, bm_divide_up(step_bytes, BM_CACHE_LINE))
            __builtin_prefetch(at->weights + BM_PREFETCH_BYTES + line * BM_CACHE_LINE);
    at->step += steps, at->weights += step_bytes;
}

// The 16-bit sums of a run take the registers, so the `totals` that they go into stay in memory.
BM_INLINE void take_run(cursor *at, int run, vi sums[][MOST_TILE_VECTORS], vi (*totals)[MOST_TILE_VECTORS], int rows,
                        int vectors) {
    const int32_t *end = at->step + run;
    take_step(at, sums, rows, vectors, NEW_RUN);
    do take_step(at, sums, rows, vectors, IN_RUN);
    while (at->step < end);
    BM_OPAQUE(totals);
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, vectors)
            totals[row][v] = sums[row][v] = (vi)((vu)totals[row][v] + (vu)vi_dot_words(sums[row][v], word_ones()));
}

// Takes all of a job's steps. With NEW_RUN they go in runs, and with EVEN_BYTES each is followed by its odd bytes.
BM_INLINE void take_steps(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], vi (*totals)[MOST_TILE_VECTORS],
                          int64_t first, int rows, int vectors, step_kind kind) {
    cursor at;
    BM_UNROLLED (row, rows)
        at.windows[row] = job->input + (int64_t)job->pixel_offsets[first + row] * (kind == EVEN_BYTES ? 2 : 1);
    // Weights often come from main memory. While a block's first tiles run, each prefetches one vector from every row
    // of the next block's weights.
    const int64_t tile = first / FULL_ROWS(vectors);
    at.ahead = tile < vectors ? (job->steps * vectors + tile) * VECTOR_BYTES : 0;
    const int run = kind == NEW_RUN ? job->split->run : 1;
    const bm_step_span *span = job->spans;
    do {
        const int32_t *end = span->offsets + span->count;
        at.step = span->offsets;
        at.weights = job->weights + span->first * vectors * VECTOR_BYTES;
        do
            kind == NEW_RUN ? take_run(&at, run, sums, totals, rows, vectors)
                            : take_step(&at, sums, rows, vectors, kind);
        while (at.step < end);
    } while (++span < job->spans + job->span_count);
}

// The outliers of `rows` units in a row, from the one at `offset` on. `weights` are those of the units' tap.
BM_INLINE void add_outliers_of_units(const bm_split_input *split, int64_t offset, int rows, const uint8_t *weights,
                                     vi (*totals)[MOST_TILE_VECTORS], int vectors) {
    const int64_t first = bm_unit_at(&split->rule, offset);
    const bm_outlier *next = split->outliers + split->first_outlier[first],
                     *end = split->outliers + split->first_outlier[first + rows];
    for (; next < end; next++) {
        broadcast_step(totals + (next->unit - first), (const uint8_t *[]){(const uint8_t *)&next->bytes}, 0,
                       weights + (int64_t)next->step * vectors * VECTOR_BYTES, 1, vectors, PAIRS);
    }
}

BM_INLINE void add_outliers(const bm_conv_job *job, vi (*totals)[MOST_TILE_VECTORS], int64_t first, int rows,
                            int vectors) {
    const bm_split_input *split = job->split;
    const int64_t unit_steps = split->rule.unit_steps;
    const int32_t *pixels = job->pixel_offsets + first;
    // A loop over outliers is likely to end in a mispredicted branch, so neighbouring pixels share one.
    const int together = pixels[rows - 1] - pixels[0] == (rows - 1) * 4 * unit_steps ? rows : 1;
    for (const bm_step_span *span = job->spans; span < job->spans + job->span_count; span++)
        for (int64_t tap = 0; tap < span->count; tap += unit_steps)
            for (int row = 0; row < rows; row += together)
                add_outliers_of_units(split, job->input - split->input + span->offsets[tap] + pixels[row], together,
                                      job->weights + (span->first + tap) * vectors * VECTOR_BYTES, totals + row,
                                      vectors);
}

BM_NOINLINE void add_outliers_of_tile(const bm_conv_job *job, vi (*totals)[MOST_TILE_VECTORS], int64_t first, int rows,
                                      int vectors) {
#define OUTLIERS(n) add_outliers(job, totals, first, rows, n)
    BM_WITH_CONSTANT(vectors, MOST_TILE_VECTORS, OUTLIERS);
}

// Offsets rise from pixel to pixel and from tap to tap, so a tile reads nothing outside these units.
BM_INLINE bool may_have_outliers(const bm_conv_job *job, int64_t first, int rows) {
    const bm_split_input *split = job->split;
    if (!split || !split->first_outlier) return false;
    const int64_t start = job->input - split->input, last_tap = job->steps - split->rule.unit_steps;
    const int64_t low = bm_unit_at(&split->rule, start + job->pixel_offsets[first]),
                  high = bm_unit_at(&split->rule,
                                    start + job->pixel_offsets[first + rows - 1] + job->step_offsets[last_tap]);
    return split->first_outlier[low] != split->first_outlier[high + 1];
}

BM_INLINE void sum_by_pairs(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], int64_t first, int rows,
                            int vectors) {
    const int run = job->split ? job->split->run : 1;
    const bool has_outliers = may_have_outliers(job, first, rows);
    vi totals[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    if (run > 1 || has_outliers) start_sums(job, totals, rows, vectors);
    if (has_outliers) add_outliers_of_tile(job, totals, first, rows, vectors);
    if (run > 1) {
        take_steps(job, sums, totals, first, rows, vectors, NEW_RUN);
    } else if (run) {
        if (has_outliers)
            BM_UNROLLED (row, rows)
                BM_UNROLLED (v, vectors) sums[row][v] = totals[row][v];
        else
            start_sums(job, sums, rows, vectors);
        take_steps(job, sums, NULL, first, rows, vectors, PAIRS);
    } else {
        start_sums(job, sums, rows, vectors);
        take_steps(job, sums, NULL, first, rows, vectors, EVEN_BYTES);
    }
}

BM_INLINE void sum_by_dots(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], int64_t first, int rows, int vectors) {
    start_sums(job, sums, rows, vectors);
    if (DOT_DEPTH == 4 && __builtin_expect(job->window_sums != NULL, false))
        BM_UNROLLED (v, vectors) {
            vu zero = (vu)channel_values(job, BM_WEIGHT_ZERO, v);
            BM_UNROLLED (row, rows)
                sums[row][v] = (vi)((vu)sums[row][v] - zero * (uint32_t)job->window_sums[first + row]);
        }
    take_steps(job, sums, NULL, first, rows, vectors, DOT);
}

#if HAS_BYTE_MATRICES
BM_INLINE void sum_otherwise(const bm_conv_job *job, vi sums[][MOST_TILE_VECTORS], int64_t first, int rows,
                             int vectors) {
    start_sums(job, sums, rows, vectors);
    exchange_halves(sums, rows, vectors, false);
    take_steps(job, sums, NULL, first, rows, vectors, MATRICES);
    exchange_halves(sums, rows, vectors, true);
}
#else
#define sum_otherwise sum_by_pairs
#endif

BM_INLINE bm_places places_of(const bm_conv_job *job, int64_t first) {
    return (bm_places){first * job->output_pitch, job->output_offsets + (job->output_pitch ? 0 : first)};
}

BM_INLINE void dense_tile(const bm_conv_job *job, int64_t first, int rows, int vectors, bool by_dots) {
    vi sums[MOST_TILE_ROWS][MOST_TILE_VECTORS];
    // The epilogue's loads and stores lie a pixel apart, which the hardware does not foresee.
    const uint8_t *needed = job->residual ? job->residual : job->output;
    if (vectors * LANES >= BM_CACHE_LINE / 2 && job->epilogue->in_registers)
        BM_UNROLLED (row, rows) __builtin_prefetch(needed + place(job, places_of(job, first), row, BM_BY_VECTOR));
    by_dots ? sum_by_dots(job, sums, first, rows, vectors) : sum_otherwise(job, sums, first, rows, vectors);
    finish_sums(job, sums, rows, vectors, BM_BY_VECTOR, places_of(job, first), rows == FULL_ROWS(vectors));
}

BM_INLINE void dense(const bm_conv_job *job, int vectors, bool by_dots) {
#define TILE(rows) dense_tile(job, pixel, rows, vectors, by_dots)
    if (by_dots || HAS_BYTE_PAIRS || HAS_BYTE_MATRICES) BM_FOR_EACH_TILE(job->pixels, FULL_ROWS(vectors), TILE);
}

#define DENSE_KERNELS(vectors)                                                                                         \
    static void dense_##vectors(const bm_conv_job *job) { dense(job, vectors, true); }                                 \
    static void dense_otherwise_##vectors(const bm_conv_job *job) { dense(job, vectors, false); }

DENSE_KERNELS(1)
DENSE_KERNELS(2)
#if PANEL_VECTORS == 4
DENSE_KERNELS(3)
DENSE_KERNELS(4)
const bm_dense_kernels BM_FOR_THIS_ISA(bm_dense) = {
    {NULL, dense_1, dense_2, dense_3, dense_4},
    {NULL, dense_otherwise_1, dense_otherwise_2, dense_otherwise_3, dense_otherwise_4}};
#else
const bm_dense_kernels BM_FOR_THIS_ISA(bm_dense) = {{NULL, dense_1, dense_2},
                                                    {NULL, dense_otherwise_1, dense_otherwise_2}};
#endif
