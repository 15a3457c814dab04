// The loops that cover a job with tiles, for the kernels whose sums stay in registers from first step to last.
//
// A kernel defines `compute_tile` and includes this. Its panels are [step][vector][lane], and PANEL_WIDTH wide, except
// that the last has only as many vectors as it needs.
#pragma once

#include "gemm/epilogue.h"

enum {
    BUSY_SUMS = 8, // independent chains that it takes to hide the latency of an FMA
    MOST_PANELS = BUSY_SUMS / PANEL_VECTORS,
    ROUND_STEPS = 4,
};

// Always constants. With very few rows, it takes several whole `panels` side by side to keep the FMA units busy.
typedef struct {
    int rows, vectors, panels;
    step_kind kind;
} tile_shape;

typedef vsum tile_sums[MOST_PANELS][MOST_TILE_ROWS][MOST_TILE_VECTORS];

// Where a tile is in its operands.
typedef struct {
    const uint8_t *inputs[MOST_TILE_ROWS], *weights;
    int64_t input_step, weight_step, panel_bytes;
    // Weights often come from main memory. The tiles of a panel share out the prefetching of the next one, so that the
    // memory is busy all the time, and a lone tile prefetches ahead of itself.
    const uint8_t *fetch;
    int64_t fetch_step;
    bool fetches_little; // so little that one prefetch serves a round of steps. A step of words has no slot to spare
} cursor;

BM_INLINE void compute_tile(const bm_gemm_job *job, cursor *at, int64_t first_row, int64_t column, tile_shape shape);

BM_INLINE void take_step(cursor *at, tile_sums sums, int64_t offset, tile_shape shape) {
    BM_UNROLLED (panel, shape.panels)
        broadcast_step(sums[panel], at->inputs, offset, at->weights + panel * at->panel_bytes, shape.rows,
                       shape.vectors, shape.kind);
    at->weights += at->weight_step;
}

// Takes `steps` steps, whose inputs start `offset` bytes into each row.
BM_INLINE void take_steps(cursor *at, tile_sums sums, int64_t offset, int64_t steps, tile_shape shape) {
    const int lines = bm_divide_up(shape.vectors * vector_weight_bytes(shape.kind), BM_CACHE_LINE);
    const int fetches = shape.panels <= 2 ? shape.panels * lines : 0; // more would crowd out the loads
    if (shape.kind == WORDS && shape.rows >= 4 && shape.vectors > 1 && at->fetches_little)
        for (; steps >= ROUND_STEPS; steps -= ROUND_STEPS, at->fetch += ROUND_STEPS * at->fetch_step) {
            BM_UNROLLED (line, lines) __builtin_prefetch(at->fetch + line * BM_CACHE_LINE, 0, 2);
            BM_UNROLLED (step, ROUND_STEPS) take_step(at, sums, offset, shape), offset += at->input_step;
        }
    for (; steps > 0; steps--, offset += at->input_step, at->fetch += at->fetch_step) {
        take_step(at, sums, offset, shape);
        BM_UNROLLED (i, fetches) {
            const uint8_t *line = at->fetch + i / lines * at->panel_bytes + i % lines * BM_CACHE_LINE;
            shape.rows < 4 ? __builtin_prefetch(line) : __builtin_prefetch(line, 0, 2);
        }
    }
}

BM_INLINE tile_place place_of(const bm_gemm_job *job, int64_t first_row, int64_t column, tile_shape shape) {
    const int last_lanes = bm_min(job->columns.count - column - (shape.vectors - 1) * LANES, LANES);
    return (tile_place){first_row * job->outputs.pitch + column, column, shape.rows, last_lanes};
}

// This is tile number `index` of its panel's `tiles`, each of which prefetches `share` bytes in a step.
BM_INLINE void start_tile(const bm_gemm_job *job, int64_t first_row, int64_t column, int64_t index, int64_t tiles,
                          int64_t share, tile_shape shape) {
    const bm_columns *columns = &job->columns;
    const bool takes_strides = shape.kind == FLOATS;
    const int step_depth = shape.kind == WORDS ? 2 : 1, step_bytes = shape.vectors * vector_weight_bytes(shape.kind);
    cursor at;
    at.input_step = takes_strides ? job->rows.step : 4;
    at.weight_step = takes_strides && columns->pitch ? columns->pitch : step_bytes;
    at.panel_bytes = PANEL_WIDTH * columns->column_bytes;
    at.weights = columns->weights + column * columns->column_bytes;
    at.fetch = at.weights + (tiles == 1 ? BM_PREFETCH_BYTES / shape.panels : at.panel_bytes);
    at.fetch += index * share * (uint64_t)at.panel_bytes / (PANEL_VECTORS * vector_weight_bytes(shape.kind));
    at.fetch_step = share;
    at.fetches_little = tiles >= ROUND_STEPS || job->is_cached;
    at.weights += (uint64_t)columns->skipped_depth / step_depth * at.weight_step;
    if (job->is_cached)
        at.fetch = at.weights, at.fetch_step = 0;
    else
        prefetch_outputs(&job->outputs, first_row * job->outputs.pitch + column, shape.rows,
                         shape.vectors * shape.panels);
    if (job->rows.offsets)
        BM_UNROLLED (row, shape.rows) at.inputs[row] = job->rows.first + job->rows.offsets[first_row + row];
    else
        BM_UNROLLED (row, shape.rows) at.inputs[row] = job->rows.first + (first_row + row) * job->rows.pitch;
    compute_tile(job, &at, first_row, column, shape);
}

// The panels from `column` to `end`, each of `vectors`. The rows are shared out evenly, so that no tile has too few to
// keep the FMA units busy: 13 go as 5, 4 and 4.
BM_INLINE void cover_panels(const bm_gemm_job *job, int64_t column, int64_t end, int vectors, step_kind kind) {
    const int full_rows = vectors == 1 ? MOST_TILE_ROWS : TILE_ROWS;
    const int64_t count = job->rows.count, tiles = bm_divide_up(count, full_rows);
    const int64_t fewest = count / tiles, larger = count % tiles;
    const int64_t share = bm_divide_up(PANEL_VECTORS * vector_weight_bytes(kind), tiles);
    for (; column < end; column += PANEL_WIDTH)
        for (int64_t index = 0, first_row = 0, rows; index < tiles; index++, first_row += rows) {
            rows = fewest + (index < larger);
#define TILE(n) start_tile(job, first_row, column, index, tiles, share, (tile_shape){n, vectors, 1, kind})
            BM_WITH_CONSTANT(rows, full_rows, TILE);
        }
}

// Returns the columns done.
BM_INLINE int64_t cover_with_wide_tiles(const bm_gemm_job *job, int rows, step_kind kind) {
    const tile_shape shape = {rows, PANEL_VECTORS, bm_divide_up(BUSY_SUMS, rows * PANEL_VECTORS), kind};
    int64_t column = 0;
    for (; column + shape.panels * PANEL_WIDTH <= job->columns.count; column += shape.panels * PANEL_WIDTH)
        start_tile(job, 0, column, 0, 1, PANEL_VECTORS * vector_weight_bytes(kind), shape);
    return column;
}

// Jobs of up to `few_rows` take wide tiles.
BM_INLINE void cover_with_tiles(const bm_gemm_job *job, step_kind kind, int few_rows) {
    int64_t column = 0;
#define WIDE_TILES(n) column = cover_with_wide_tiles(job, n, kind)
    BM_WITH_CONSTANT(job->rows.count, few_rows, WIDE_TILES);
    const int64_t padded = bm_round_up(job->columns.count, LANES), whole = padded & -PANEL_WIDTH;
    if (column < whole) cover_panels(job, column, whole, PANEL_VECTORS, kind);
#define LAST_PANEL(n) cover_panels(job, whole, padded, n, kind)
    BM_WITH_CONSTANT((padded - whole) / LANES, PANEL_VECTORS - 1, LAST_PANEL);
}
