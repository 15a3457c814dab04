// The loops that cover a job with tiles, for the kernels whose sums stay in registers from first step to last.
//
// A kernel defines `compute_tile` and includes this. Its panels are [step][vector][lane], and PANEL_WIDTH wide, except
// that the last has only as many vectors as it needs. They are taken in strips: one deep panel, or several shallow
// ones, whose tiles then find their rows once and write along them.
#pragma once

#include "gemm/epilogue.h"

enum {
    BUSY_SUMS = 8, // independent chains that it takes to hide the latency of an FMA
    MOST_PANELS = BUSY_SUMS / PANEL_VECTORS,
    ROUND_STEPS = 4,
    STRIP_BYTES = 16 << 10, // of weights, which stay in L1 while all the rows go by
};

// Always constants. With very few rows, it takes several whole `panels` side by side to keep the FMA units busy.
typedef struct {
    int rows, vectors, panels;
    step_kind kind;
} tile_shape;

typedef vsum tile_sums[MOST_PANELS][MOST_TILE_ROWS][MOST_TILE_VECTORS];

// Where a tile is in its job.
typedef struct {
    const bm_gemm_job *job;
    int64_t first_row, column, end;
    const uint8_t *inputs[MOST_TILE_ROWS], *weights;
    int64_t shift; // of the inputs
    int64_t weight_step, panel_bytes;
    // Weights often come from main memory. The tiles of a strip share out the prefetching of the next one, so that the
    // memory is busy all the time, and a lone tile prefetches ahead of itself.
    const uint8_t *fetch;
    int64_t fetch_step;
    bool fetches_little; // so little that one prefetch serves a round of steps
} cursor;

// It leaves the cursor as it was, but for `fetch`.
BM_INLINE void compute_tile(cursor *at, tile_shape shape);

BM_INLINE void take_step(tile_sums sums, const uint8_t *const inputs[], int64_t offset, const uint8_t *weights,
                         int64_t panel_bytes, tile_shape shape) {
    BM_UNROLLED (panel, shape.panels)
        broadcast_step(sums[panel], inputs, offset, weights + panel * panel_bytes, shape.rows, shape.vectors,
                       shape.kind);
}

// Takes `steps` steps, whose inputs start `offset` bytes into each row. Returns where their weights end.
BM_INLINE const uint8_t *take_steps(cursor *at, tile_sums sums, const uint8_t *weights, int64_t offset, int64_t steps,
                                    tile_shape shape) {
    const int step_bytes = shape.vectors * vector_weight_bytes(shape.kind),
              lines = bm_divide_up(step_bytes, BM_CACHE_LINE);
    const int fetches = shape.panels <= 2 ? shape.panels * lines : 0; // more would crowd out the loads
    const int64_t weight_step = shape.kind == FLOATS ? at->weight_step : step_bytes, panel_bytes = at->panel_bytes;
    const int64_t fetch_step = at->fetch_step, end = (offset += at->shift) + 4 * steps;
    const uint8_t *inputs[MOST_TILE_ROWS], *fetch = at->fetch;
    BM_UNROLLED (row, shape.rows) inputs[row] = at->inputs[row];
    // Without VNNI, a step of words fills every slot that the CPU can issue, and a prefetch costs Zen 3 a whole cycle.
    if (shape.kind == WORDS && DOT_DEPTH == 2 && shape.rows >= 4 && shape.vectors == 2 && at->fetches_little)
        for (; offset <= end - 4 * ROUND_STEPS; offset += 4 * ROUND_STEPS, fetch += ROUND_STEPS * fetch_step) {
            BM_UNROLLED (line, lines) __builtin_prefetch(fetch + line * BM_CACHE_LINE, 0, 2);
            BM_UNROLLED (step, ROUND_STEPS)
                take_step(sums, inputs, offset + 4 * step, weights, panel_bytes, shape), weights += weight_step;
            BM_OPAQUE(offset); // or GCC works each pointer's last value out again after the loop
        }
    for (; offset < end; offset += 4, weights += weight_step, fetch += fetch_step) {
        take_step(sums, inputs, offset, weights, panel_bytes, shape);
        BM_UNROLLED (i, fetches) {
            const uint8_t *line = fetch + i / lines * panel_bytes + i % lines * BM_CACHE_LINE;
            shape.rows < 4 ? __builtin_prefetch(line) : __builtin_prefetch(line, 0, 2);
        }
        BM_OPAQUE(offset);
    }
    at->fetch = fetch;
    return weights;
}

BM_INLINE tile_place place_of(const bm_gemm_job *job, int64_t first_row, int64_t column, tile_shape shape) {
    const int last_lanes = bm_min(job->columns.count - column - (shape.vectors - 1) * LANES, LANES);
    return (tile_place){first_row * job->outputs.pitch + column, column, shape.rows, last_lanes};
}

// One row of tiles, from `column` to `end`. It is number `index` of `tiles`, each of which prefetches `share` bytes in
// a step.
typedef struct {
    int64_t first_row, column, end, index, tiles, share;
} strip;

BM_INLINE cursor start_strip(const bm_gemm_job *job, const strip *part, tile_shape shape) {
    const bm_columns *columns = &job->columns;
    const int step_depth = shape.kind == WORDS ? 2 : 1, step_bytes = shape.vectors * vector_weight_bytes(shape.kind);
    const uint64_t strip_bytes = (part->end - part->column) * columns->column_bytes;
    cursor at;
    // GCC would load `first_row` and `column` as one vector. The caller has just stored them separately, so the CPU
    // could not forward those stores, and the load would wait until the previous tile's outputs were written.
    int64_t first_row = part->first_row;
    BM_OPAQUE(first_row);
    at.job = job, at.first_row = first_row, at.column = part->column, at.end = part->end;
    at.weight_step = shape.kind == FLOATS && columns->pitch ? columns->pitch : step_bytes;
    at.panel_bytes = shape.vectors * LANES * columns->column_bytes;
    at.weights = columns->weights + part->column * columns->column_bytes;
    at.fetches_little = part->tiles >= ROUND_STEPS || job->is_cached;
    at.fetch_step = job->is_cached ? 0 : part->share;
    at.fetch = at.weights + (job->is_cached     ? 0
                             : part->tiles == 1 ? BM_PREFETCH_BYTES / (uint64_t)shape.panels
                                                : strip_bytes + part->index * part->share * strip_bytes / step_bytes);
    at.weights += (uint64_t)columns->skipped_depth / step_depth * at.weight_step;
    at.shift = job->row_shift * ((uint64_t)part->column / (shape.vectors * LANES));
    if (job->rows.offsets)
        BM_UNROLLED (row, shape.rows) at.inputs[row] = job->rows.first + job->rows.offsets[at.first_row + row];
    else
        BM_UNROLLED (row, shape.rows) at.inputs[row] = job->rows.first + (at.first_row + row) * job->rows.pitch;
    return at;
}

// The strip's cursor is kept in memory. Otherwise GCC gives it the registers that a tile's steps need.
BM_INLINE void cover_strip(const bm_gemm_job *job, const strip *part, tile_shape shape) {
    cursor start = start_strip(job, part, shape), *at = &start;
    const int width = shape.panels * shape.vectors * LANES;
    do {
        BM_OPAQUE(at);
        if (!at->job->is_cached && !at->job->outputs_are_cached)
            prefetch_outputs(&at->job->outputs, at->first_row * at->job->outputs.pitch + at->column, shape.rows,
                             shape.vectors * shape.panels);
        compute_tile(at, shape);
        at->weights += at->panel_bytes, at->shift += at->job->row_shift;
    } while (shape.panels == 1 && (at->column += width) < at->end);
}

typedef void strip_function(const bm_gemm_job *job, const strip *part);

// A kernel's tiles. Each is a function of its own, since GCC allocates registers badly in one that has many loops.
typedef struct {
    strip_function *by_size[PANEL_VECTORS + 1][MOST_TILE_ROWS + 1];
    strip_function *wide[MOST_PANELS]; // by the job's rows, or NULL
    int vector_bytes;
} tile_set;

BM_INLINE int full_rows(int vectors) { return vectors == 1 ? MOST_TILE_ROWS : TILE_ROWS; }
BM_INLINE int wide_panels(int rows) { return bm_divide_up(BUSY_SUMS, rows * PANEL_VECTORS); }

// The panels from `column` to `end`, each of `vectors`. The rows are shared out evenly, so that no tile has too few to
// keep the FMA units busy: 13 go as 5, 4 and 4.
BM_INLINE void cover_panels(const bm_gemm_job *job, const tile_set *set, int64_t column, int64_t end, int vectors) {
    const uint32_t count = job->rows.count, tiles = (count + full_rows(vectors) - 1) / full_rows(vectors);
    const int64_t fewest = count / tiles, larger = count % tiles;
    int64_t width = vectors * LANES;
    while (width < end - column && 2 * width * job->columns.column_bytes <= STRIP_BYTES) width *= 2;
    strip part = {.tiles = tiles, .share = (vectors * set->vector_bytes + tiles - 1) / tiles};
    for (part.column = column; part.column < end; part.column = part.end) {
        part.end = bm_min(part.column + width, end);
        for (part.index = part.first_row = 0; part.index < tiles; part.index++) {
            const int rows = fewest + (part.index < larger);
            set->by_size[vectors][rows](job, &part);
            part.first_row += rows;
        }
    }
}

BM_INLINE void cover_with_tiles(const bm_gemm_job *job, const tile_set *set) {
    const int64_t rows = job->rows.count, padded = (job->columns.count + LANES - 1) & -LANES;
    const int64_t whole = padded & -PANEL_WIDTH;
    strip part = {.tiles = 1, .share = PANEL_VECTORS * set->vector_bytes};
    if (job->own_rows_width) {
        cover_panels(job, set, 0, padded, job->own_rows_width / LANES);
        return;
    }
    if (rows < MOST_PANELS && set->wide[rows])
        for (const int width = wide_panels(rows) * PANEL_WIDTH; (part.end += width) <= job->columns.count;
             part.column = part.end)
            set->wide[rows](job, &part);
    if (part.column < whole) cover_panels(job, set, part.column, whole, PANEL_VECTORS);
    if (whole < padded) cover_panels(job, set, whole, padded, (padded - whole) / LANES);
}

// clang-format off
#define FOR_SIX_ROWS(X, vectors, ...)                                                                                  \
    X(1, vectors, __VA_ARGS__) X(2, vectors, __VA_ARGS__) X(3, vectors, __VA_ARGS__) X(4, vectors, __VA_ARGS__)        \
    X(5, vectors, __VA_ARGS__) X(6, vectors, __VA_ARGS__)
#define FOR_NARROW_TILES(X, ...)                                                                                       \
    FOR_SIX_ROWS(X, 1, __VA_ARGS__) X(7, 1, __VA_ARGS__) X(8, 1, __VA_ARGS__) FOR_SIX_ROWS(X, 2, __VA_ARGS__)
#if TILE_ROWS == 6 && PANEL_VECTORS == 2
#define FOR_EACH_TILE(X, ...) FOR_NARROW_TILES(X, __VA_ARGS__)
#define FOR_EACH_WIDE_TILE(X, ...) X(1, __VA_ARGS__) X(2, __VA_ARGS__) X(3, __VA_ARGS__)
#elif TILE_ROWS == 6 && PANEL_VECTORS == 4
#define FOR_EACH_TILE(X, ...)                                                                                          \
    FOR_NARROW_TILES(X, __VA_ARGS__) FOR_SIX_ROWS(X, 3, __VA_ARGS__) FOR_SIX_ROWS(X, 4, __VA_ARGS__)
#define FOR_EACH_WIDE_TILE(X, ...) X(1, __VA_ARGS__)
#endif

#define DEFINE_TILE(rows, vectors, name, kind)                                                                         \
    static void name##_##rows##x##vectors(const bm_gemm_job *job, const strip *part) {                                 \
        cover_strip(job, part, (tile_shape){rows, vectors, 1, kind});                                                  \
    }
#define DEFINE_WIDE_TILE(rows, name, kind)                                                                             \
    static void name##_##rows##_wide(const bm_gemm_job *job, const strip *part) {                                      \
        cover_strip(job, part, (tile_shape){rows, PANEL_VECTORS, wide_panels(rows), kind});                            \
    }
#define LIST_TILE(rows, vectors, name) [vectors][rows] = name##_##rows##x##vectors,
#define LIST_WIDE_TILE(rows, name, most_rows) [rows] = rows <= most_rows ? name##_##rows##_wide : NULL,

// Defines a kernel's `multiply`. Jobs of up to `few_rows` take wide tiles.
#define DEFINE_MULTIPLY(name, kind, few_rows)                                                                          \
    FOR_EACH_TILE(DEFINE_TILE, name, kind)                                                                             \
    FOR_EACH_WIDE_TILE(DEFINE_WIDE_TILE, name, kind)                                                                   \
    static void name(const bm_gemm_job *job) {                                                                         \
        static const tile_set set = {{FOR_EACH_TILE(LIST_TILE, name)},                                                 \
                                     {FOR_EACH_WIDE_TILE(LIST_WIDE_TILE, name, few_rows)},                             \
                                     kind == HALVES ? VECTOR_BYTES / 2 : VECTOR_BYTES};                                \
        cover_with_tiles(job, &set);                                                                                   \
    }
// clang-format on
