#include "ops/move/copy.h"

#include "simd/lanes.h"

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

static void copy_lanes(grid g, const uint8_t *from, uint8_t *to) {
    bool makes_pixels = g.from_row == 4 && g.to_column == 4 && g.to_row == 4 * g.columns;
    if (makes_pixels && g.columns == 2)
        interleave_lanes(2, from, g.from_column, to, g.rows);
    else if (makes_pixels && g.columns == 3)
        interleave_lanes(3, from, g.from_column, to, g.rows);
    else if (makes_pixels && g.columns == 4)
        interleave_lanes(4, from, g.from_column, to, g.rows);
    else if (g.from_row == 4 && g.to_column == 4 && g.rows >= 4 && g.columns >= 4)
        transpose_lanes(g, from, to);
    else
        copy_units(g, 4, from, to);
}

static void copy_bytes(grid g, const uint8_t *from, uint8_t *to) {
    bool makes_pixels = g.from_row == 1 && g.to_column == 1 && g.to_row == g.columns;
    if (makes_pixels && g.columns == 2)
        interleave(2, from, g.from_column, to, g.rows);
    else if (makes_pixels && g.columns == 3)
        interleave(3, from, g.from_column, to, g.rows);
    else if (makes_pixels && g.columns == 4)
        interleave(4, from, g.from_column, to, g.rows);
    else if (g.from_column == 0 && g.to_column == 1)
        for (int64_t row = 0; row < g.rows; row++) memset(to + row * g.to_row, from[row * g.from_row], g.columns);
    else
        copy_units(g, 1, from, to);
}

static void copy_rows(const bm_copy_piece *piece, const uint8_t *from, uint8_t *to, int64_t rows) {
    int last = piece->rank - 1;
    grid g = {rows,
              piece->shape[last],
              piece->from_strides[last - 1],
              piece->from_strides[last],
              piece->to_strides[last - 1],
              piece->to_strides[last]};
    switch (piece->unit) {
    case 1:
        copy_bytes(g, from, to);
        break;
    case 2:
        copy_units(g, 2, from, to);
        break;
    case 4:
        copy_lanes(g, from, to);
        break;
    case 8:
        copy_units(g, 8, from, to);
        break;
    default:
        copy_units(g, piece->unit, from, to);
    }
}

const bm_copy_kernels BM_FOR_THIS_ISA(bm_copy_kernels) = {copy_rows};
