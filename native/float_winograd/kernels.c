#include "float_winograd/float_winograd.h"
#include "simd/lanes.h"

enum { ROWS = BM_WINOGRAD_TILE_ROWS, VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2, WIDTH = VECTORS * LANES, MOST_SIDE = 6 };

static const float NEAR = BM_WINOGRAD_NEAR, FAR = BM_WINOGRAD_FAR;

BM_INLINE vf scaled_add(float factor, vf a, vf b) { return vf_fma(vf_splat(factor), a, b); }

// Along one axis, from patch + 2 inputs to as many points.
BM_INLINE void to_points(const vf *d, int patch, vf *v) {
    if (patch == 2) {
        v[0] = d[0] - d[2], v[1] = d[1] + d[2], v[2] = d[2] - d[1], v[3] = d[1] - d[3];
        return;
    }
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    BM_UNROLLED (i, 2) v[5 * i] = scaled_add(near2 * far2, d[i], scaled_add(-(near2 + far2), d[2 + i], d[4 + i]));
    BM_UNROLLED (i, 2) {
        const float point = i ? FAR : NEAR, other2 = i ? near2 : far2;
        const vf even = scaled_add(-other2, d[2], d[4]), odd = scaled_add(-other2, d[1], d[3]);
        v[1 + 2 * i] = scaled_add(point, odd, even), v[2 + 2 * i] = scaled_add(-point, odd, even);
    }
}

// Along one axis, from patch + 2 points to `patch` outputs.
BM_INLINE void to_outputs(const vf *m, int patch, vf *y) {
    if (patch == 2) {
        y[0] = m[0] + m[1] + m[2], y[1] = m[1] - m[2] - m[3];
        return;
    }
    const vf near_sum = m[1] + m[2], near_gap = m[1] - m[2], far_sum = m[3] + m[4], far_gap = m[3] - m[4];
    y[0] = m[0] + near_sum + far_sum;
    y[1] = scaled_add(FAR, far_gap, NEAR * near_gap);
    y[2] = scaled_add(FAR * FAR, far_sum, NEAR * NEAR * near_sum);
    y[3] = scaled_add(FAR * FAR * FAR, far_gap, scaled_add(NEAR * NEAR * NEAR, near_gap, m[5]));
}

// The first output of a patch.
typedef struct {
    int64_t image, top, left;
} corner;

BM_INLINE corner first_corner(const bm_winograd_band *band, int patch) {
    const int64_t line = band->first_patch / band->patches_across;
    return (corner){line / band->patches_down, line % band->patches_down * patch,
                    band->first_patch % band->patches_across * patch};
}

BM_INLINE void next_corner(const bm_winograd_band *band, int patch, corner *at) {
    if ((at->left += patch) < band->patches_across * patch) return;
    at->left = 0;
    if ((at->top += patch) == band->patches_down * patch) at->top = 0, at->image++;
}

BM_INLINE void transform_vector(const float *const *pixels, int64_t channel, int lanes, int patch, float *to,
                                int64_t point_pitch) {
    const int side = patch + 2;
    vf across[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], points[MOST_SIDE];
    for (int i = 0; i < side; i++) {
        BM_UNROLLED (j, side) line[j] = vf_load_lanes(pixels[i * side + j] + channel, lanes);
        to_points(line, patch, across[i]);
    }
    for (int j = 0; j < side; j++) {
        BM_UNROLLED (i, side) line[i] = across[i][j];
        to_points(line, patch, points);
        BM_UNROLLED (i, side) vf_store(to + (i * side + j) * point_pitch + channel, points[i]);
    }
}

BM_INLINE void transform_patches(const bm_winograd_band *band, const float *x, int patch) {
    const bm_extents *extents = band->extents;
    const int64_t channels = band->layout->header.shape.in_channels, height = extents->input[1],
                  width = extents->input[2];
    const int side = patch + 2;
    corner at = first_corner(band, patch);
    for (int64_t index = 0; index < band->patches; index++, next_corner(band, patch, &at)) {
        const float *pixels[MOST_SIDE * MOST_SIDE];
        for (int i = 0; i < side; i++)
            BM_UNROLLED (j, side) {
                const int64_t row = at.top + i - extents->pad[1], column = at.left + j - extents->pad[2];
                const bool inside = (uint64_t)row < (uint64_t)height && (uint64_t)column < (uint64_t)width;
                pixels[i * side + j] =
                    inside ? x + ((at.image * height + row) * width + column) * channels : band->zeros;
            }
        float *to = band->transformed + index * band->channel_pitch;
        int64_t channel = 0;
        for (; channel + LANES <= channels; channel += LANES)
            transform_vector(pixels, channel, LANES, patch, to, band->point_pitch);
        if (channel < channels) transform_vector(pixels, channel, channels - channel, patch, to, band->point_pitch);
    }
}

static void transform_inputs(const bm_winograd_band *band, const float *x) {
    band->layout->patch == 2 ? transform_patches(band, x, 2) : transform_patches(band, x, 4);
}

// Each step prefetches `fetch_step` floats of the weights that come next, from `fetch` on.
BM_INLINE void multiply_tile(const float *inputs, int64_t pitch, const float *weights, int64_t depth,
                             const float *fetch, int64_t fetch_step, float *products, int64_t product_pitch, int rows) {
    vf sums[ROWS][VECTORS];
    const float *lines[ROWS];
    BM_UNROLLED (row, rows) {
        lines[row] = inputs + row * pitch;
        BM_UNROLLED (v, VECTORS) sums[row][v] = (vf){0};
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++, weights += WIDTH, fetch += fetch_step) {
        __builtin_prefetch(fetch, 0, 2);
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, VECTORS)
                sums[row][v] = vf_fma(vf_splat(lines[row][k]), vf_load(weights + v * LANES), sums[row][v]);
    }
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, VECTORS) vf_store(products + row * product_pitch + v * LANES, sums[row][v]);
}

// The tiles of one point share out the prefetching of the next point's weights, which are often in main memory.
BM_NOINLINE void multiply(const bm_winograd_band *band, const float *weights, int points) {
    const int64_t depth = band->layout->header.shape.in_channels, tiles = bm_divide_up(band->patches, ROWS);
    const int64_t fewest_rows = band->patches / tiles, larger_tiles = band->patches % tiles;
    const int64_t fetch_step = bm_min(bm_divide_up(WIDTH, tiles), BM_CACHE_LINE / sizeof(float));
    for (int point = 0; point < points; point++, weights += depth * WIDTH)
        for (int64_t tile = 0, first = 0, rows; tile < tiles; tile++, first += rows) {
            rows = fewest_rows + (tile < larger_tiles);
#define TILE(n)                                                                                                        \
    multiply_tile(band->transformed + point * band->point_pitch + first * band->channel_pitch, band->channel_pitch,    \
                  weights, depth, weights + depth * (WIDTH + tile * fetch_step), fetch_step,                           \
                  band->products + (first * points + point) * WIDTH, points * WIDTH, n)
            BM_WITH_CONSTANT(rows, ROWS, TILE);
        }
}

// One vector of channels of one patch, of which `rows` by `columns` outputs lie within the image.
BM_INLINE void finish_vector(const bm_winograd_band *band, const float *products, vf bias, const float *residual,
                             float *y, int rows, int columns, int lanes, int patch) {
    const int side = patch + 2;
    const int64_t pixel_pitch = band->layout->header.shape.out_channels;
    const int64_t line_pitch = band->extents->output[2] * pixel_pitch;
    const vf low = vf_splat(band->layout->low), high = vf_splat(band->layout->high);
    vf down[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], outputs[MOST_SIDE];
    for (int j = 0; j < side; j++) {
        BM_UNROLLED (i, side) line[i] = vf_load(products + (i * side + j) * WIDTH);
        to_outputs(line, patch, down[j]);
    }
    for (int i = 0; i < rows; i++) {
        BM_UNROLLED (j, side) line[j] = down[j][i];
        to_outputs(line, patch, outputs);
        BM_UNROLLED (j, patch) {
            if (j == columns) break;
            const int64_t at = i * line_pitch + j * pixel_pitch;
            vf value = outputs[j] + bias;
            if (residual) value += vf_load_lanes(residual + at, lanes);
            vf_store_lanes(y + at, vf_clamp(value, low, high), lanes);
        }
    }
}

BM_INLINE void finish_patches(const bm_winograd_band *band, int64_t panel, const float *bias, const float *residual,
                              float *y, int patch) {
    const int64_t channels = band->layout->header.shape.out_channels;
    const int64_t height = band->extents->output[1], width = band->extents->output[2];
    const int in_panel = bm_min(WIDTH, channels - panel * WIDTH);
    const float *products = band->products;
    corner at = first_corner(band, patch);
    for (int64_t index = 0; index < band->patches; index++, next_corner(band, patch, &at)) {
        const int rows = bm_min(patch, height - at.top), columns = bm_min(patch, width - at.left);
        const int64_t first = ((at.image * height + at.top) * width + at.left) * channels + panel * WIDTH;
        for (int channel = 0; channel < in_panel; channel += LANES) {
            const float *addend = residual ? residual + first + channel : NULL;
#define FINISH(lanes)                                                                                                  \
    finish_vector(band, products + channel, vf_load(bias + channel), addend, y + first + channel, rows, columns,       \
                  lanes, patch)
            in_panel - channel >= LANES ? FINISH(LANES) : FINISH(in_panel - channel);
        }
        products += (patch + 2) * (patch + 2) * WIDTH;
    }
}

static void compute_panel(const bm_winograd_band *band, int64_t panel, const float *residual, float *y) {
    const bm_winograd_layout *layout = band->layout;
    const float *bias = (const float *)((const uint8_t *)layout + layout->panels_at) + panel * layout->panel_floats;
    multiply(band, bias + WIDTH, (layout->patch + 2) * (layout->patch + 2));
    layout->patch == 2 ? finish_patches(band, panel, bias, residual, y, 2)
                       : finish_patches(band, panel, bias, residual, y, 4);
}

const bm_float_winograd_kernels BM_FOR_THIS_ISA(bm_float_winograd) = {transform_inputs, compute_panel};
