#include "float_conv/float_conv.h"

#include "simd/activations.h"

enum {
    PANEL_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 2,
    PANEL_CHANNELS = PANEL_VECTORS * LANES,
    FULL_ROWS = 6,
    BUSY_SUMS = 8, // independent chains that it takes to hide the latency of an FMA
};

typedef enum {
    HALF_WEIGHTS,
    HALF_WEIGHTS_IN_WIDE_PANELS,
    FLOAT_WEIGHTS,
    // From here on, groups lie side by side, and each vector has inputs of its own.
    GROUPS_WITHIN_VECTORS,
    ONE_GROUP_PER_VECTOR,
} tile_kind;

// What `pick_lanes` takes to give each lane the first input of its group. Adding PICK_STEP moves on to the next input.
// A shuffle of bytes is the faster instruction, and serves as long as a group lies within a 16-byte block.
enum { PICKS_BYTES = LANES <= 8, PICK_STEP = PICKS_BYTES ? 0x04040404 : 1 };

BM_INLINE vi first_picks(int lanes_per_group) {
    const vi lanes = vi_lane_numbers() & -lanes_per_group;
    return PICKS_BYTES ? (lanes & 3) * PICK_STEP + 0x03020100 : lanes;
}

BM_INLINE vf pick_lanes(vi inputs, vi picks) {
    return (vf)(PICKS_BYTES ? vi_shuffle_bytes(inputs, picks) : vi_permute(inputs, picks));
}

BM_INLINE int weight_bytes(tile_kind kind) { return kind < FLOAT_WEIGHTS ? 2 : 4; }

// A tile's last vector may be partial. `channel` counts from the job's first.
BM_INLINE void finish_sums(const bm_float_job *job, vf sums[][BUSY_SUMS], int64_t pixel, int64_t channel, int rows,
                           int vectors) {
    const bm_float_conv_options *options = job->options;
    const int64_t pitch = options->shape.out_channels, at = pixel * pitch + channel;
    const int last_lanes = bm_min(job->channels - channel - (vectors - 1) * LANES, LANES);
#define FOR_EACH_SUM                                                                                                   \
    BM_UNROLLED (row, rows)                                                                                            \
        BM_UNROLLED (v, vectors)
#define ADD_BIAS FOR_EACH_SUM sums[row][v] += vf_load(job->bias + channel + v * LANES)
    if (options->has_bias && options->addend != BM_ADDEND_THEN_BIAS) ADD_BIAS;
    if (options->addend != BM_NO_ADDEND) {
        FOR_EACH_SUM {
            const float *addend = job->addend + at + row * pitch + v * LANES;
            sums[row][v] +=
                options->addend_factor * (v < vectors - 1 ? vf_load(addend) : vf_load_lanes(addend, last_lanes));
        }
        if (options->has_bias && options->addend == BM_ADDEND_THEN_BIAS) ADD_BIAS;
    }
    const vf low = vf_splat(options->low), high = vf_splat(options->high);
    float *output = job->output + at;
    FOR_EACH_SUM {
        const vf value = vf_clamp(sums[row][v], low, high);
        if (v < vectors - 1)
            vf_store(output + row * pitch + v * LANES, value);
        else
            vf_store_lanes(output + row * pitch + v * LANES, value, last_lanes);
    }
    if (job->activation) bm_activate(job->activation, output, pitch, rows, (vectors - 1) * LANES + last_lanes);
}

// With more `vectors` than a panel has, the tile walks several whole panels side by side.
BM_INLINE void tile(const bm_float_job *job, int64_t pixel, int64_t channel, int rows, int vectors, tile_kind kind) {
    const int across = kind == HALF_WEIGHTS_IN_WIDE_PANELS ? vectors : PANEL_VECTORS; // in a panel
    const int vector_bytes = LANES * weight_bytes(kind), step_bytes = bm_min(vectors, across) * vector_bytes;
    const int64_t channel_bytes = job->segments * job->segment_length * weight_bytes(kind);
    const int64_t panels = bm_divide_up(vectors, across), panel_bytes = across * LANES * channel_bytes;
    const uint8_t *weights = job->weights + channel * channel_bytes, *windows[BUSY_SUMS];
    vf sums[BUSY_SUMS][BUSY_SUMS];
    BM_UNROLLED (row, rows) {
        windows[row] = job->input + job->pixel_offsets[pixel + row] + (kind >= GROUPS_WITHIN_VECTORS ? 4 * channel : 0);
        BM_UNROLLED (v, vectors) sums[row][v] = (vf){0};
    }
    // The epilogue's loads and stores lie a pixel apart, which the hardware does not foresee.
    const int64_t pitch = job->options->shape.out_channels;
    const float *needed = (job->addend ? job->addend : job->output) + pixel * pitch + channel;
    BM_UNROLLED (row, rows)
        BM_UNROLLED (line, vectors * VECTOR_BYTES / BM_CACHE_LINE)
            __builtin_prefetch((const uint8_t *)(needed + row * pitch) + line * BM_CACHE_LINE);
    const int32_t *segment = job->segment_offsets, *last_segment = segment + job->segments;
    do {
        int64_t offset = *segment;
        const int64_t end = offset + 4 * job->segment_length;
        vi picks = first_picks(job->segment_length);
        do {
            // Whichever are fewer, the inputs or the weights, stay in registers, and the others are loaded in turn.
            BM_UNROLLED (i, rows * vectors) {
                const int row = vectors > PANEL_VECTORS ? i % rows : i / vectors,
                          v = vectors > PANEL_VECTORS ? i / rows : i % vectors;
                const uint8_t *weight = weights + v / across * panel_bytes + v % across * vector_bytes;
                const uint8_t *input = windows[row] + (kind == GROUPS_WITHIN_VECTORS ? *segment : offset) +
                                       (kind >= GROUPS_WITHIN_VECTORS ? v * VECTOR_BYTES : 0);
                const vf inputs =
                    kind == GROUPS_WITHIN_VECTORS ? pick_lanes(vi_load(input), picks) : vf_splat(*(const float *)input);
                sums[row][v] =
                    vf_fma(inputs, weight_bytes(kind) == 2 ? vf_load_halves(weight) : vf_load(weight), sums[row][v]);
            }
            if (kind < GROUPS_WITHIN_VECTORS && panels <= 2) // with more, the prefetches would crowd out the loads
                BM_UNROLLED (i, panels)
                    BM_UNROLLED (line, bm_divide_up(step_bytes, BM_CACHE_LINE))
                        __builtin_prefetch(weights + i * panel_bytes + BM_PREFETCH_BYTES / panels +
                                           line * BM_CACHE_LINE);
            weights += step_bytes;
            if (kind == GROUPS_WITHIN_VECTORS) picks += PICK_STEP;
            if (kind == GROUPS_WITHIN_VECTORS) BM_OPAQUE(segment); // or GCC loads the inputs once, and spills them
        } while ((offset += 4) < end);
    } while (++segment < last_segment);
    finish_sums(job, sums, pixel, channel, rows, vectors);
}

// The last rows are shared out evenly, so that no tile has too few to keep the FMA units busy.
BM_INLINE void panel(const bm_float_job *job, int64_t channel, int vectors, tile_kind kind) {
    const int full_rows = vectors == 1 ? BUSY_SUMS : FULL_ROWS;
    for (int64_t pixel = 0, rows; pixel < job->pixels; pixel += rows) {
        const int64_t left = job->pixels - pixel;
        rows = left > 3 * full_rows ? full_rows : bm_divide_up(left, bm_divide_up(left, full_rows));
#define TILE(n) tile(job, pixel, channel, n, vectors, kind)
        BM_WITH_CONSTANT(rows, full_rows, TILE);
    }
}

// With very few rows, it takes several panels to keep the FMA units busy. Returns the channels done.
BM_INLINE int64_t wide_tiles(const bm_float_job *job, int rows, tile_kind kind) {
    const int vectors = bm_round_up(bm_divide_up(BUSY_SUMS, rows), PANEL_VECTORS);
    int64_t channel = 0;
    for (; channel + vectors * LANES <= job->channels; channel += vectors * LANES)
        tile(job, 0, channel, rows, vectors, kind);
    return channel;
}

BM_INLINE void all_panels(const bm_float_job *job, tile_kind kind) {
    int64_t channel = 0;
#define WIDE_TILES(n) channel = wide_tiles(job, n, kind)
    if (kind < GROUPS_WITHIN_VECTORS) BM_WITH_CONSTANT(job->pixels, BUSY_SUMS / PANEL_VECTORS - 1, WIDE_TILES);
#define PANEL(n) panel(job, channel, n, kind)
    for (; channel < job->channels; channel += PANEL_CHANNELS)
        BM_WITH_CONSTANT(bm_min(bm_divide_up(job->channels - channel, LANES), PANEL_VECTORS), PANEL_VECTORS, PANEL);
}

static void half_weights(const bm_float_job *job) { all_panels(job, HALF_WEIGHTS); }
static void one_row_of_wide_panels(const bm_float_job *job) { wide_tiles(job, 1, HALF_WEIGHTS_IN_WIDE_PANELS); }
static void float_weights(const bm_float_job *job) { all_panels(job, FLOAT_WEIGHTS); }
static void groups_within_vectors(const bm_float_job *job) { all_panels(job, GROUPS_WITHIN_VECTORS); }
static void one_group_per_vector(const bm_float_job *job) { all_panels(job, ONE_GROUP_PER_VECTOR); }

const bm_float_kernels BM_FOR_THIS_ISA(bm_float) = {half_weights, float_weights, groups_within_vectors,
                                                    one_group_per_vector, one_row_of_wide_panels};
