#include "conv/float/winograd/winograd.h"
#include "gemm/epilogue.h"

enum { MOST_SIDE = BM_WINOGRAD_MOST_SIDE };

// Always constants, so that each form gets code of its own.
typedef bm_winograd_form form;

BM_INLINE int side_of(form f) { return f.taps + f.patch - 1; }
BM_INLINE int input_lines(form f) { return f.axes == 2 ? side_of(f) : 1; }
BM_INLINE int output_lines(form f) { return f.axes == 2 ? f.patch : 1; }

#define WITH_FORM(axes_, taps_, patch_)                                                                                \
    if (band->form.axes == axes_ && band->form.taps == taps_ && band->form.patch == patch_)                            \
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

BM_INLINE corner corner_of(const bm_winograd_band *band, int64_t patch, form f) {
    const int64_t number = band->first_patch + patch, line = number / band->across.patches;
    return (corner){line / band->down.patches, line % band->down.patches * output_lines(f),
                    number % band->across.patches * f.patch};
}

BM_INLINE void next_corner(const bm_winograd_band *band, form f, corner *at) {
    if ((at->left += f.patch) < band->across.outputs) return;
    at->left = 0;
    if ((at->top += output_lines(f)) >= band->down.outputs) at->top = 0, at->image++;
}

BM_INLINE void transform_vector(const float *const *pixels, int64_t pixel_pitch, int64_t channel, int lanes, form f,
                                float *to, int64_t point_pitch) {
    const int side = side_of(f);
    vf across[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], points[MOST_SIDE];
    for (int i = 0; i < input_lines(f); i++) {
        BM_UNROLLED (j, side) line[j] = vf_load_lanes(pixels[i * side + j] + channel, lanes);
        // The loads lie a pixel apart, which the hardware does not foresee. These run through the next patch's in
        // order.
        const uint8_t *next = (const uint8_t *)(pixels[i * side + side - 1] + pixel_pitch + f.patch * channel);
        BM_UNROLLED (part, f.patch * VECTOR_BYTES / BM_CACHE_LINE)
            __builtin_prefetch(next + part * BM_CACHE_LINE, 0, 2);
        to_points(line, side, across[i]);
    }
    for (int j = 0; j < side; j++) {
        BM_UNROLLED (i, input_lines(f)) points[i] = line[i] = across[i][j];
        if (f.axes == 2) to_points(line, side, points);
        BM_UNROLLED (i, input_lines(f))
            vf_store_within(to + (i * side + j) * point_pitch + channel, 0, lanes, points[i]);
    }
}

BM_INLINE void transform_patch(const bm_winograd_band *band, corner at, const float *x, bm_channel_range range,
                               float *to, int64_t pitch, form f) {
    const bm_winograd_axis down = band->down, across = band->across;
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
        transform_vector(pixels, range.pitch, channel, LANES, f, to, pitch);
    if (channel < range.count) transform_vector(pixels, range.pitch, channel, range.count % LANES, f, to, pitch);
}

static void transform_inputs(const bm_winograd_band *band, int64_t patch, const float *x, const bm_channel_range *range,
                             float *to, int64_t pitch){
#define CALL(f) transform_patch(band, corner_of(band, patch, f), x, *range, to, pitch, f)
    BM_FOR_EACH_WINOGRAD_FORM(WITH_FORM)
#undef CALL
}

// One vector of channels of one patch, whose points lie `width` floats apart. Each of its `lines` within the image is
// a tile for the epilogue.
BM_INLINE void finish_vector(const float *products, int width, const bm_outputs *to, tile_place place, int lines,
                             int64_t line_pitch, form f) {
    const int side = side_of(f);
    vf down[MOST_SIDE][MOST_SIDE], line[MOST_SIDE], outputs[MOST_SIDE], values[MOST_SIDE][MOST_TILE_VECTORS];
    for (int j = 0; j < side; j++) {
        BM_UNROLLED (i, input_lines(f)) line[i] = vf_load(products + (i * side + j) * width);
        if (f.axes == 2)
            to_outputs(line, f, down[j]);
        else
            down[j][0] = line[0];
    }
    const vf bias = to->bias ? vf_load(to->bias + place.column) : (vf){0};
    for (int i = 0; i < (f.axes == 2 ? lines : 1); i++, place.at += line_pitch) {
        BM_UNROLLED (j, side) line[j] = down[j][i];
        to_outputs(line, f, outputs);
        BM_UNROLLED (j, f.patch) values[j][0] = outputs[j] + bias;
        finish_tile(to, values, f.patch, 1, place, true);
    }
}

BM_INLINE void finish_patches(const bm_winograd_band *band, const float *products, int width, int columns,
                              bm_outputs to, form f) {
    const bm_winograd_axis down = band->down, across = band->across;
    const int64_t channels = to.pitch, line_pitch = down.output_step * channels;
    to.pitch *= across.output_step;
    corner at = corner_of(band, 0, f);
    for (int64_t index = 0; index < band->patches; index++, next_corner(band, f, &at)) {
        const int lines = bm_min(output_lines(f), down.outputs - at.top),
                  pixels = bm_min(f.patch, across.outputs - at.left);
        const int64_t first =
            at.image * down.outputs * across.outputs * channels + at.top * line_pitch + at.left * to.pitch;
        BM_UNROLLED (i, output_lines(f))
            prefetch_outputs(&to, first + i * line_pitch + f.patch * to.pitch, f.patch, PANEL_VECTORS);
        for (int channel = 0; channel < columns; channel += LANES) {
#define FINISH(pixels, lanes)                                                                                          \
    finish_vector(products + channel, width, &to, (tile_place){first + channel, channel, pixels, lanes}, lines,        \
                  line_pitch, f)
            if (columns - channel >= LANES && pixels == f.patch)
                FINISH(f.patch, LANES);
            else
                FINISH(pixels, bm_min(LANES, columns - channel));
        }
        products += input_lines(f) * side_of(f) * width;
    }
}

static void transform_outputs(const bm_winograd_band *band, const float *products, int width, int columns,
                              const bm_outputs *outputs) {
#define CALL(f) finish_patches(band, products, width, columns, *outputs, f)
    BM_FOR_EACH_WINOGRAD_FORM(WITH_FORM)
}

const bm_float_winograd_kernels BM_FOR_THIS_ISA(bm_float_winograd) = {transform_inputs, transform_outputs};
