#include "float_winograd/float_winograd.h"
#include "simd/activations.h"

enum {
    ROWS = BM_WINOGRAD_TILE_ROWS,
    VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    WIDTH = VECTORS * LANES,
    MOST_SIDE = BM_WINOGRAD_MOST_SIDE,
};

// Always constants, so that each form gets code of its own.
typedef struct {
    int axes, taps, patch;
} form;

BM_INLINE int side_of(form f) { return f.taps + f.patch - 1; }
BM_INLINE int input_lines(form f) { return f.axes == 2 ? side_of(f) : 1; }
BM_INLINE int output_lines(form f) { return f.axes == 2 ? f.patch : 1; }

#define WITH_FORM(axes_, taps_, patch_)                                                                                \
    if (band->layout->axes == axes_ && band->layout->taps == taps_ && band->layout->patch == patch_)                   \
        CALL(((form){axes_, taps_, patch_}));

BM_INLINE vf scaled_add(float factor, vf a, vf b) {
    return factor == 1 ? a + b : factor == -1 ? b - a : vf_fma(vf_splat(factor), a, b);
}

// Weighs every second input by the coefficients of the product of (z - p^2), over the pairs p but `left_out`. With
// p = 1 and 2, that is z^2 - 5z + 4, and the result is 4 d[0] - 5 d[2] + d[4].
BM_INLINE vf weigh(const vf *d, int side, int left_out) {
    float coefficients[MOST_SIDE / 2] = {1}; // the highest power's first
    int degree = 0;
    BM_UNROLLED (pair, side / 2 - 1) {
        if (pair == left_out) continue;
        const float point = bm_winograd_point(side, pair);
        degree++;
        BM_UNROLLED (i, MOST_SIDE / 2 - 1)
            coefficients[MOST_SIDE / 2 - 1 - i] -= point * point * coefficients[MOST_SIDE / 2 - 2 - i];
    }
    vf sum = d[2 * degree];
    BM_UNROLLED (i, side / 2 - 1)
        if (i < degree) sum = scaled_add(coefficients[i + 1], d[2 * (degree - 1 - i)], sum);
    return sum;
}

// Along one axis, from `side` inputs to as many points.
BM_INLINE void to_points(const vf *d, int side, vf *v) {
    v[0] = weigh(d, side, -1), v[side - 1] = weigh(d + 1, side, -1);
    BM_UNROLLED (pair, side / 2 - 1) {
        const float point = bm_winograd_point(side, pair);
        const vf even = weigh(d + 2, side, pair), odd = weigh(d + 1, side, pair);
        v[1 + 2 * pair] = scaled_add(point, odd, even), v[2 + 2 * pair] = scaled_add(-point, odd, even);
    }
}

// Along one axis, from the points to the outputs. Output j weighs each point by its j-th power.
BM_INLINE void to_outputs(const vf *m, form f, vf *y) {
    const int side = side_of(f);
    y[0] = m[0], y[f.patch - 1] = m[side - 1];
    BM_UNROLLED (pair, side / 2 - 1) {
        const vf sum = m[1 + 2 * pair] + m[2 + 2 * pair], gap = m[1 + 2 * pair] - m[2 + 2 * pair];
        float power = 1;
        BM_UNROLLED (j, f.patch) {
            const bool is_first = !pair && j && j < f.patch - 1;
            y[j] = is_first ? power * (j % 2 ? gap : sum) : scaled_add(power, j % 2 ? gap : sum, y[j]);
            power *= bm_winograd_point(side, pair);
        }
    }
}

// The first output of a patch.
typedef struct {
    int64_t image, top, left;
} corner;

BM_INLINE corner first_corner(const bm_winograd_band *band, form f) {
    const int64_t line = band->first_patch / band->across.patches;
    return (corner){line / band->down.patches, line % band->down.patches * output_lines(f),
                    band->first_patch % band->across.patches * f.patch};
}

BM_INLINE void next_corner(const bm_winograd_band *band, form f, corner *at) {
    if ((at->left += f.patch) < band->across.outputs) return;
    at->left = 0;
    if ((at->top += output_lines(f)) >= band->down.outputs) at->top = 0, at->image++;
}

BM_INLINE void transform_vector(const float *const *pixels, int64_t channel, int lanes, form f, float *to,
                                int64_t point_pitch) {
    const int side = side_of(f);
    vf across[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], points[MOST_SIDE];
    for (int i = 0; i < input_lines(f); i++) {
        BM_UNROLLED (j, side) line[j] = vf_load_lanes(pixels[i * side + j] + channel, lanes);
        to_points(line, side, across[i]);
    }
    for (int j = 0; j < side; j++) {
        BM_UNROLLED (i, input_lines(f)) points[i] = line[i] = across[i][j];
        if (f.axes == 2) to_points(line, side, points);
        BM_UNROLLED (i, input_lines(f))
            vf_store_within(to + (i * side + j) * point_pitch + channel, 0, lanes, points[i]);
    }
}

BM_INLINE void transform_patches(const bm_winograd_band *band, const float *x, bm_channel_range range, float *to,
                                 form f) {
    const bm_winograd_axis down = band->down, across = band->across;
    corner at = first_corner(band, f);
    for (int64_t index = 0; index < band->patches; index++, next_corner(band, f, &at), to += band->channel_pitch) {
        const float *pixels[BM_WINOGRAD_MOST_POINTS];
        for (int i = 0; i < input_lines(f); i++)
            BM_UNROLLED (j, side_of(f)) {
                const int64_t row = at.top + i - down.pad, column = at.left + j - across.pad;
                const int64_t pixel =
                    at.image * down.inputs * across.inputs + row * down.input_step + column * across.input_step;
                const bool inside = (uint64_t)row < (uint64_t)down.inputs && (uint64_t)column < (uint64_t)across.inputs;
                pixels[i * side_of(f) + j] = inside ? x + pixel * range.pitch + range.first : band->zeros;
            }
        int64_t channel = 0;
        for (; channel + LANES <= range.count; channel += LANES)
            transform_vector(pixels, channel, LANES, f, to, band->point_pitch);
        if (channel < range.count) transform_vector(pixels, channel, range.count % LANES, f, to, band->point_pitch);
    }
}

static void transform_inputs(const bm_winograd_band *band, const float *x, const bm_channel_range *range,
                             int64_t channel){
#define CALL(f) transform_patches(band, x, *range, band->transformed + channel, f)
    BM_FOR_EACH_WINOGRAD_FORM(WITH_FORM)
#undef CALL
}

// Each step prefetches `fetch_step` floats of the weights that come next, from `fetch` on.
BM_INLINE void multiply_tile(const float *inputs, int64_t pitch, const float *weights, int64_t depth,
                             const float *fetch, int64_t fetch_step, float *products, int64_t product_pitch, int rows,
                             int vectors) {
    vf sums[ROWS][VECTORS];
    const float *lines[ROWS];
    BM_UNROLLED (row, rows) {
        lines[row] = inputs + row * pitch;
        BM_UNROLLED (v, vectors) sums[row][v] = (vf){0};
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++, weights += vectors * LANES, fetch += fetch_step) {
        __builtin_prefetch(fetch, 0, 2);
        BM_UNROLLED (row, rows)
            BM_UNROLLED (v, vectors)
                sums[row][v] = vf_fma(vf_splat(lines[row][k]), vf_load(weights + v * LANES), sums[row][v]);
    }
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, vectors) vf_store(products + row * product_pitch + v * LANES, sums[row][v]);
}

// The tiles of one point share out the prefetching of the next point's weights, which are often in main memory.
BM_INLINE void multiply_panel(const bm_winograd_band *band, const float *weights, int vectors) {
    const int64_t depth = band->layout->header.shape.in_channels, tiles = bm_divide_up(band->patches, ROWS);
    const int64_t points = band->layout->points, width = vectors * LANES;
    const int64_t fewest_rows = band->patches / tiles, larger_tiles = band->patches % tiles;
    const int64_t fetch_step = bm_min(bm_divide_up(width, tiles), BM_CACHE_LINE / sizeof(float));
    for (int point = 0; point < points; point++, weights += depth * width)
        for (int64_t tile = 0, first = 0, rows; tile < tiles; tile++, first += rows) {
            rows = fewest_rows + (tile < larger_tiles);
#define TILE(n)                                                                                                        \
    multiply_tile(band->transformed + point * band->point_pitch + first * band->channel_pitch, band->channel_pitch,    \
                  weights, depth, weights + depth * (width + tile * fetch_step), fetch_step,                           \
                  band->products + (first * points + point) * width, points * width, n, vectors)
            BM_WITH_CONSTANT(rows, ROWS, TILE);
        }
}

BM_NOINLINE void multiply(const bm_winograd_band *band, const float *weights, int vectors) {
#define PANEL(n) multiply_panel(band, weights, n)
    BM_WITH_CONSTANT(vectors, VECTORS, PANEL);
}

// A patch's outputs, of which `rows` by `columns` lie within the image. The pitches are in floats.
typedef struct {
    int rows, columns;
    int64_t line_pitch, pixel_pitch;
} patch_place;

// One vector of channels of one patch. The points of its `products` lie `width` floats apart.
BM_INLINE void finish_vector(const bm_winograd_band *band, const float *products, int width, vf bias,
                             const float *residual, float *y, patch_place place, int lanes, form f) {
    const int side = side_of(f);
    const vf low = vf_splat(band->layout->low), high = vf_splat(band->layout->high);
    vf down[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], outputs[MOST_SIDE];
    for (int j = 0; j < side; j++) {
        BM_UNROLLED (i, input_lines(f)) line[i] = vf_load(products + (i * side + j) * width);
        if (f.axes == 2)
            to_outputs(line, f, down[j]);
        else
            down[j][0] = line[0];
    }
    for (int i = 0; i < (f.axes == 2 ? place.rows : 1); i++) {
        BM_UNROLLED (j, side) line[j] = down[j][i];
        to_outputs(line, f, outputs);
        BM_UNROLLED (j, f.patch) {
            if (j == place.columns) break;
            const int64_t at = i * place.line_pitch + j * place.pixel_pitch;
            vf value = outputs[j] + bias;
            if (residual) value += vf_load_lanes(residual + at, lanes);
            vf_store_lanes(y + at, vf_clamp(value, low, high), lanes);
        }
    }
}

BM_INLINE void finish_patches(const bm_winograd_band *band, int64_t panel, int width, const float *bias,
                              const float *residual, float *y, form f) {
    const int64_t channels = band->layout->header.shape.out_channels;
    const bm_winograd_axis down = band->down, across = band->across;
    const int in_panel = bm_min(WIDTH, channels - panel * WIDTH);
    const float *products = band->products;
    corner at = first_corner(band, f);
    for (int64_t index = 0; index < band->patches; index++, next_corner(band, f, &at)) {
        const patch_place place = {bm_min(output_lines(f), down.outputs - at.top),
                                   bm_min(f.patch, across.outputs - at.left), down.output_step * channels,
                                   across.output_step * channels};
        const int64_t first = at.image * down.outputs * across.outputs * channels + at.top * place.line_pitch +
                              at.left * place.pixel_pitch + panel * WIDTH;
        for (int channel = 0; channel < in_panel; channel += LANES) {
            const float *addend = residual ? residual + first + channel : NULL;
#define FINISH(lanes)                                                                                                  \
    finish_vector(band, products + channel, width, vf_load(bias + channel), addend, y + first + channel, place, lanes, \
                  f)
            in_panel - channel >= LANES ? FINISH(LANES) : FINISH(in_panel - channel);
        }
        for (int i = 0; band->activation && i < place.rows; i++)
            bm_activate(band->activation, y + first + i * place.line_pitch, place.pixel_pitch, place.columns, in_panel);
        products += input_lines(f) * side_of(f) * width;
    }
}

static void compute_panel(const bm_winograd_band *band, int64_t panel, const float *residual, float *y) {
    const bm_winograd_layout *layout = band->layout;
    const float *bias = (const float *)((const uint8_t *)layout + layout->panels_at) + panel * layout->panel_floats;
    const int width = bm_min(WIDTH, layout->padded_outputs - panel * WIDTH);
    multiply(band, bias + width, width / LANES);
#define CALL(f) finish_patches(band, panel, width, bias, residual, y, f)
    BM_FOR_EACH_WINOGRAD_FORM(WITH_FORM)
}

const bm_float_winograd_kernels BM_FOR_THIS_ISA(bm_float_winograd) = {transform_inputs, compute_panel};
