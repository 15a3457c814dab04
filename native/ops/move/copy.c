// Transposes, slices, joins and pads, each of which the caller describes as a list of strided pieces. The kernels copy
// a piece's last two axes, its grid, and the plan walks the others.
#include "base/operator.h"
#include "simd/lanes.h"

#include <stdlib.h>

typedef struct {
    int64_t rows, columns, from_row, from_column, to_row, to_column;
} grid;

BM_INLINE void copy_unit(uint8_t *to, const uint8_t *from, int64_t bytes) {
    if (__builtin_constant_p(bytes) || bytes >= 1024) {
        memcpy(to, from, bytes);
        return;
    }
    for (; bytes > VECTOR_BYTES; bytes -= VECTOR_BYTES, to += VECTOR_BYTES, from += VECTOR_BYTES)
        vi_store(to, vi_load(from));
    vi_store_bytes(to, vi_load_bytes(from, bytes), bytes);
}

// In strips of columns, so that a transpose uses each cache line that it reads before losing it.
BM_INLINE void copy_units(grid g, int64_t unit, const uint8_t *from, uint8_t *to) {
    enum { STRIP = 16 };
    int64_t strip = unit < STRIP ? STRIP : g.columns;
    for (int64_t first = 0; first < g.columns; first += strip) {
        int64_t count = bm_min(strip, g.columns - first);
        for (int64_t row = 0; row < g.rows; row++) {
            const uint8_t *source = from + row * g.from_row + first * g.from_column;
            uint8_t *target = to + row * g.to_row + first * g.to_column;
            _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
                copy_unit(target + i * g.to_column, source + i * g.from_column, unit);
        }
    }
}

// Turns two to four planes of bytes into pixels, as RR.. GG.. BB.. into RGBRGB..: an image going channels-last, or a
// channel shuffle. Each pixel is built in a lane of its own, and the unused bytes are then squeezed out.
BM_INLINE void interleave(int planes, const uint8_t *from, int64_t plane_stride, uint8_t *to, int64_t pixels) {
    vu8 used_bytes;
    vi used_lanes;
    _Pragma("GCC unroll 64") for (int i = 0; i < VECTOR_BYTES; i++) used_bytes[i] =
        (i % 16 / planes * 4 + i % 16 % planes) % 16;
    BM_UNROLLED (i, LANES) used_lanes[i] = (i / planes * 4 + i % planes) % LANES;
    for (int64_t at = 0; at < pixels; at += LANES) {
        int count = bm_min(LANES, pixels - at);
        vu lanes = {0};
        BM_UNROLLED (plane, planes)
            lanes |= (vu)vi_widen_u8(vi_load_bytes(from + plane * plane_stride + at, count)) << 8 * plane;
        vi_store_bytes(to + at * planes, vi_permute(vi_shuffle_bytes((vi)lanes, (vi)used_bytes), used_lanes),
                       count * planes);
    }
}

// One vector from each plane makes `planes` vectors of pixels. Only the first `count` pixels are read and written.
BM_INLINE void interleave_vectors(int planes, const uint8_t *from, int64_t plane_stride, uint8_t *to, int count) {
    vi loaded[4];
    BM_UNROLLED (plane, planes) {
        const uint8_t *source = from + plane * plane_stride;
        loaded[plane] = count == LANES ? vi_load(source) : vi_load_bytes(source, 4 * count);
    }
    BM_UNROLLED (part, planes) {
        const vi element = vi_lane_numbers() + part * LANES;
        vi mixed = vi_permute(loaded[0], element / planes);
        BM_UNROLLED (i, planes - 1)
            mixed = vi_select(element % planes == i + 1, vi_permute(loaded[i + 1], element / planes), mixed);
        if (count == LANES)
            vi_store(to + part * VECTOR_BYTES, mixed);
        else if (part * LANES < count * planes)
            vi_store_bytes(to + part * VECTOR_BYTES, mixed, 4 * bm_min(LANES, count * planes - part * LANES));
    }
}

// The same as `interleave`, for elements of four bytes.
BM_INLINE void interleave_lanes(int planes, const uint8_t *from, int64_t plane_stride, uint8_t *to, int64_t pixels) {
    int64_t at = 0;
    for (; at + LANES <= pixels; at += LANES)
        interleave_vectors(planes, from + 4 * at, plane_stride, to + 4 * at * planes, LANES);
    if (at < pixels) interleave_vectors(planes, from + 4 * at, plane_stride, to + 4 * at * planes, pixels - at);
}

typedef int32_t quad __attribute__((vector_size(16)));

BM_INLINE quad zip_quads(quad a, quad b, int half) {
    return (quad){a[2 * half], b[2 * half], a[2 * half + 1], b[2 * half + 1]};
}

// Up to 16 by 16 elements, a multiple of 4 each way. It passes through a buffer so that each cache line is visited only
// once: an image's planes often lie a power of two apart, where their lines would evict each other.
BM_INLINE void transpose_tile(grid g, int rows, int columns, const uint8_t *from, uint8_t *to) {
    quad tile[16][4];
    for (int column = 0; column < columns; column++)
        for (int row = 0; row < rows; row += 4)
            memcpy(&tile[column][row / 4], from + column * g.from_column + 4 * row, 16);
    for (int row = 0; row < rows; row += 4) {
        for (int column = 0; column < columns; column += 4) {
            BM_UNROLLED (i, 4) {
                const quad even = zip_quads(tile[column][row / 4], tile[column + 2][row / 4], i / 2);
                const quad odd = zip_quads(tile[column + 1][row / 4], tile[column + 3][row / 4], i / 2);
                const quad result = zip_quads(even, odd, i % 2);
                memcpy(to + (row + i) * g.to_row + 4 * column, &result, 16);
            }
        }
    }
}

// The source runs along the rows and the target along the columns, of which there are at least 4 each.
static void transpose_lanes(grid g, const uint8_t *from, uint8_t *to) {
    enum { TILE = 16, BAND = 256 };
    for (int64_t band = 0; band < g.columns; band += BAND) {
        for (int64_t r = 0, rows; r < g.rows; r += rows) {
            // A last tile starts early, and so copies a few elements again.
            rows = bm_clamp((g.rows - r) & -4, 4, TILE), r = bm_min(r, g.rows - rows);
            for (int64_t c = band, columns; c < bm_min(band + BAND, g.columns); c += columns) {
                columns = bm_clamp((g.columns - c) & -4, 4, TILE), c = bm_min(c, g.columns - columns);
                const uint8_t *source = from + 4 * r + c * g.from_column;
                if (rows == TILE && columns == TILE)
                    transpose_tile(g, TILE, TILE, source, to + r * g.to_row + 4 * c);
                else
                    transpose_tile(g, rows, columns, source, to + r * g.to_row + 4 * c);
            }
        }
    }
}

static void copy_grid(grid g, int64_t unit, const uint8_t *from, uint8_t *to) {
    const bool transposes = g.from_row == unit && g.to_column == unit;
    const bool makes_pixels = transposes && g.to_row == unit * g.columns && g.columns >= 2 && g.columns <= 4;
#define PIXELS(n)                                                                                                      \
    unit == 1 ? interleave(n + 1, from, g.from_column, to, g.rows)                                                     \
              : interleave_lanes(n + 1, from, g.from_column, to, g.rows)
#define UNITS(n) copy_units(g, 1 << (n - 1), from, to)
    if (makes_pixels && (unit == 1 || unit == 4))
        BM_WITH_CONSTANT(g.columns - 1, 3, PIXELS);
    else if (transposes && unit == 4 && g.rows >= 4 && g.columns >= 4)
        transpose_lanes(g, from, to);
    else if (unit == 1 && g.from_column == 0 && g.to_column == 1)
        for (int64_t row = 0; row < g.rows; row++) memset(to + row * g.to_row, from[row * g.from_row], g.columns);
    else if (unit <= 8 && !(unit & (unit - 1)))
        BM_WITH_CONSTANT(bm_log2(unit) + 1, 4, UNITS);
    else
        copy_units(g, unit, from, to);
}

// ---- The plan

typedef struct {
    int count;
    bm_copy_piece pieces[]; // simplified, and none of them empty
} copy_plan;

// The indices into all axes but the last.
static int64_t rows_of(const bm_copy_piece *piece) {
    int64_t rows = 1;
    for (int axis = 0; axis < piece->rank - 1; axis++) rows *= piece->shape[axis];
    return rows;
}

static void copy_rows(const bm_copy_piece *piece, const bm_op_task *task) {
    const int64_t count = rows_of(piece), end = bm_part_start(count, task->count, task->number + 1);
    int64_t row = bm_part_start(count, task->count, task->number);
    int row_axis = piece->rank - 2;
    int64_t index[BM_MAX_RANK], rest = row;
    for (int axis = row_axis; axis >= 0; rest /= piece->shape[axis--]) index[axis] = rest % piece->shape[axis];
    while (row < end) {
        int64_t from = piece->from, to = piece->to, rows = bm_min(end - row, piece->shape[row_axis] - index[row_axis]);
        for (int axis = 0; axis <= row_axis; axis++)
            from += index[axis] * piece->from_strides[axis], to += index[axis] * piece->to_strides[axis];
        const int64_t *source = piece->from_strides + row_axis, *target = piece->to_strides + row_axis;
        copy_grid((grid){rows, piece->shape[row_axis + 1], source[0], source[1], target[0], target[1]}, piece->unit,
                  (const uint8_t *)task->inputs[piece->input] + from, (uint8_t *)task->output + to);
        row += rows, index[row_axis] = 0;
        for (int axis = row_axis - 1; axis >= 0 && ++index[axis] == piece->shape[axis]; axis--) index[axis] = 0;
    }
}

// A thread takes the same share of every piece, and so writes whole rows of a join.
static void copy_share(const void *fields, const bm_op_task *task) {
    const copy_plan *plan = fields;
    for (int i = 0; i < plan->count; i++) copy_rows(&plan->pieces[i], task);
}

typedef struct {
    int64_t size, from_stride, to_stride;
} copy_axis;

// The fewest loops that visit the same elements in the same order, and how many those are.
static int merge_axes(const bm_copy_piece *piece, copy_axis *axes) {
    int rank = 0;
    for (int i = 0; i < piece->rank; i++) {
        copy_axis axis = {piece->shape[i], piece->from_strides[i], piece->to_strides[i]};
        if (axis.size == 1) continue;
        if (rank && axes[rank - 1].from_stride == axis.from_stride * axis.size &&
            axes[rank - 1].to_stride == axis.to_stride * axis.size)
            axis.size *= axes[--rank].size;
        axes[rank++] = axis;
    }
    return rank;
}

// The same copy as the kernel takes it: with the largest unit, and at least the two axes that it loops over itself.
// For example, [2, 1, 3] floats with strides [16, 12, 4] and [12, 12, 4] become [1, 2] units of 12 bytes.
static bm_copy_piece simplified(const bm_copy_piece *piece) {
    bm_copy_piece result = {.input = piece->input, .unit = piece->unit, .from = piece->from, .to = piece->to};
    copy_axis axes[BM_MAX_RANK];
    int rank = merge_axes(piece, axes);
    if (rank && axes[rank - 1].from_stride == piece->unit && axes[rank - 1].to_stride == piece->unit)
        result.unit *= axes[--rank].size;
    // In a transpose, let the kernel's two loops be the axes along which the source and the target run.
    for (int i = 0; i < rank - 2; i++) {
        const copy_axis axis = axes[i];
        if (axis.from_stride == result.unit) axes[i] = axes[i + 1], axes[i + 1] = axis;
    }
    for (; result.rank < 2 - rank; result.rank++) result.shape[result.rank] = 1;
    for (int i = 0; i < rank; i++, result.rank++) {
        result.shape[result.rank] = axes[i].size;
        result.from_strides[result.rank] = axes[i].from_stride;
        result.to_strides[result.rank] = axes[i].to_stride;
    }
    return result;
}

static bool is_empty(const bm_copy_piece *piece) {
    for (int axis = 0; axis < piece->rank; axis++)
        if (!piece->shape[axis]) return true;
    return false;
}

BM_PLANNER(bm_copy_plan, bm_copy_options) {
    const bm_copy_piece *pieces = options->pieces;
    copy_plan *plan = malloc(sizeof *plan + options->count * sizeof *pieces);
    if (!plan) return bm_fail(BM_NO_MEMORY, "no memory to plan a copy of %d pieces", options->count);
    plan->count = 0;
    bm_operator op = {.task = copy_share, .one_task_per_thread = true};
    for (const bm_copy_piece *given = pieces; given < pieces + options->count; given++) {
        if (is_empty(given)) continue;
        bm_copy_piece *piece = &plan->pieces[plan->count++];
        *piece = simplified(given);
        const double moves = (double)rows_of(piece) * piece->shape[piece->rank - 1];
        op.units = bm_max(op.units, rows_of(piece));
        op.work += moves * piece->unit;
        op.cycles += moves * (0.5 + piece->unit / 16.0);
    }
    const bm_status status = bm_plan_operator(&op, plan, sizeof *plan + plan->count * sizeof *pieces, created);
    free(plan);
    return status;
}
