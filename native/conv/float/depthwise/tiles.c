#include "conv/float/depthwise/depthwise.h"
#include "gemm/epilogue.h"

// What a job's tiles share, as a copy that no store to the output can change.
typedef struct {
    const float *const *pixels, *const *end;
    const float *weights;
    int64_t channels, padded_channels, depth;
    int existing;
    const bm_outputs *outputs;
} tiling;

// `count` channels, at most a vector, from `channel` on. A run has `taps` taps, and the inputs lie `shift` floats on.
// The tile's first output is number `at`.
BM_INLINE void compute_vector(const tiling *all, int64_t shift, int64_t at, int64_t channel, int count, int taps,
                              int stride, int columns) {
    const int64_t panel = channel & -PANEL_WIDTH, panel_width = bm_min(PANEL_WIDTH, all->padded_channels - panel);
    const float *weights = all->weights + panel * all->depth + (channel - panel), *const *pixels = all->pixels;
    const int run_pixels = (columns - 1) * stride + taps;
    vf sums[BM_MOST_DEPTHWISE_COLUMNS][MOST_TILE_VECTORS], weight[BM_MOST_RUN_TAPS];
    BM_UNROLLED (column, columns) sums[column][0] = (vf){0};
    do {
        BM_UNROLLED (tap, taps) weight[tap] = vf_load(weights + tap * panel_width);
        BM_UNROLLED (i, run_pixels) {
            const float *from = pixels[i] + (shift + channel);
            const vf input = count == LANES ? (vf)vi_load_once(from) : vf_load_lanes(from, count);
            BM_UNROLLED (tap, taps)
                if (i >= tap && (i - tap) % stride == 0 && (i - tap) / stride < columns)
                    sums[(i - tap) / stride][0] = vf_fma(input, weight[tap], sums[(i - tap) / stride][0]);
        }
        weights += taps * panel_width;
    } while ((pixels += run_pixels) < all->end);
    finish_tile(all->outputs, sums, columns, 1, (tile_place){at + channel, channel, all->existing, count}, false);
}

BM_INLINE void tile(const bm_float_depthwise_job *job, int taps, int stride, int columns) {
    const bm_columns packed = bm_columns_of_group(job->layout, 0);
    const tiling all = {
        .pixels = job->pixels,
        .end = job->pixels + job->runs * ((columns - 1) * stride + taps),
        .weights = (const float *)packed.weights,
        .channels = packed.count,
        .padded_channels = packed.field_pitch,
        .depth = job->layout->matrix.depth,
        .existing = job->columns,
        .outputs = &job->outputs,
    };
    for (int64_t index = 0; index < job->tiles; index++) {
        const int64_t shift = index * job->tile_step, at = index * columns * all.channels;
        const float *output = job->outputs.first + at;
        int64_t channel = 0;
        for (; channel + LANES <= all.channels; channel += LANES) {
            // The tile's loads and stores lie a pixel apart, which the hardware does not foresee. These run through the
            // next tile's output, and its newest line of input, in order.
            BM_UNROLLED (i, columns * stride * VECTOR_BYTES / BM_CACHE_LINE)
                __builtin_prefetch(
                    (const uint8_t *)(job->next + shift + channel * columns * stride) + i * BM_CACHE_LINE, 0, 2);
            BM_UNROLLED (i, columns * VECTOR_BYTES / BM_CACHE_LINE)
                __builtin_prefetch((const uint8_t *)(output + (all.channels + channel) * columns) + i * BM_CACHE_LINE,
                                   1, 2);
            compute_vector(&all, shift, at, channel, LANES, taps, stride, columns);
        }
        if (channel < all.channels)
            compute_vector(&all, shift, at, channel, all.channels % LANES, taps, stride, columns);
    }
}

#define FOR_EACH_RUN(X) X(1, 1) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1)
#define DEFINE(taps, stride)                                                                                           \
    static void seven_of_##taps##_by_##stride(const bm_float_depthwise_job *job) { tile(job, taps, stride, 7); }       \
    static void eight_of_##taps##_by_##stride(const bm_float_depthwise_job *job) { tile(job, taps, stride, 8); }
#define LIST(taps, stride) [taps][stride] = {seven_of_##taps##_by_##stride, eight_of_##taps##_by_##stride},

FOR_EACH_RUN(DEFINE)

const bm_float_depthwise_kernels BM_FOR_THIS_ISA(bm_float_depthwise) = {{FOR_EACH_RUN(LIST)}};
