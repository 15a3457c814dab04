// Checks a quantized convolution's weights and chooses its epilogue; writes the packed form of layout.h; and reads the
// weights back from it. What differs between algorithms comes from their table.
#include "base/status.h"
#include "conv/int8/algorithms.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Weights are handled as unsigned bytes: (byte ^ flip) - zero is the real value.
typedef struct {
    const uint8_t *bytes;
    int64_t count;
    int flip, zero;
} channel_weights;

typedef struct {
    bool fits_int8;
    int64_t largest_weight, largest_weight_sum;
    double largest_sum, largest_value; // bounds on the size of a biased sum, and of that sum once scaled
} weight_survey;

static int64_t weights_per_channel(const bm_conv_shape *shape) {
    return bm_window_taps(&shape->window) * (shape->in_channels / shape->groups);
}

static channel_weights weights_of(const bm_conv_shape *shape, bm_dtype type, const bm_conv_tensors *tensors,
                                  int64_t channel) {
    const int64_t count = weights_per_channel(shape);
    const int flip = bm_unsigned_shift(type);
    return (channel_weights){(const uint8_t *)tensors->weight + channel * count, count, flip,
                             tensors->weight_zero[channel] + flip};
}

// The sum of |unsigned weight - from| over a range. With bytes in and an int out, compilers use one instruction for it.
// It must not be inlined: where the caller passes an int as `from`, GCC then widens every weight, which is slower.
BM_NOINLINE int64_t distance_from(uint8_t from, channel_weights weights, int64_t first, int64_t end) {
    enum { MOST_IN_AN_INT = 1 << 20 };
    const uint8_t flip = weights.flip;
    int64_t total = 0;
    for (; first < end; first += MOST_IN_AN_INT) {
        int sum = 0;
        for (int64_t i = first, last = bm_min(end, first + MOST_IN_AN_INT); i < last; i++)
            sum += abs((uint8_t)(weights.bytes[i] ^ flip) - from);
        total += sum;
    }
    return total;
}

static bm_status survey_weights(const bm_conv_options *options, const bm_conv_tensors *tensors, weight_survey *survey) {
    const int input_zero = options->input_zero + bm_unsigned_shift(options->input_type);
    const int largest_input = bm_max(input_zero, 255 - input_zero);
    *survey = (weight_survey){.fits_int8 = true};
    for (int64_t channel = 0; channel < options->shape.out_channels; channel++) {
        const channel_weights weights = weights_of(&options->shape, options->weight_type, tensors, channel);
        const int64_t magnitude = distance_from(weights.zero, weights, 0, weights.count);
        uint8_t least = 255, most = 0;
        for (int64_t i = 0; i < weights.count; i++) {
            const uint8_t weight = weights.bytes[i] ^ weights.flip;
            least = weight < least ? weight : least;
            most = weight > most ? weight : most;
        }
        if (magnitude * largest_input > INT32_MAX)
            return bm_fail(BM_INVALID,
                           "weight could overflow int32: in output channel %" PRId64
                           ", sum(|weight - weight_zero_point|) "
                           "* max|x - input_zero_point| is %" PRId64 ", and must be at most 2147483647",
                           channel, magnitude * largest_input);
        const double sum = magnitude * largest_input + (tensors->bias ? fabs((double)tensors->bias[channel]) : 0);
        const double bias = tensors->float_bias ? fmin(fabs(tensors->float_bias[channel]), INFINITY) : 0; // NaN is huge
        survey->fits_int8 &= least - weights.zero >= INT8_MIN && most - weights.zero <= INT8_MAX;
        survey->largest_weight = bm_max(survey->largest_weight, bm_max(weights.zero - least, most - weights.zero));
        survey->largest_weight_sum = bm_max(survey->largest_weight_sum, magnitude);
        survey->largest_sum = fmax(survey->largest_sum, sum);
        survey->largest_value = fmax(survey->largest_value, sum * tensors->multiplier[channel] + bias);
    }
    return BM_OK;
}

static uint8_t as_unsigned_byte(const bm_conv_options *options, float value) {
    return fmin(fmax(nearbyint(value) + options->output_zero + bm_unsigned_shift(options->output_type), 0), 255);
}

static void choose_epilogue(bm_epilogue *epilogue, const bm_conv_options *options, const bm_conv_tensors *tensors,
                            const weight_survey *survey) {
    epilogue->output_type = options->output_type;
    epilogue->residual_type = options->residual_type;
    epilogue->output_zero = options->output_zero;
    epilogue->residual_zero = options->residual_zero;
    epilogue->residual_factor = options->residual_factor;
    epilogue->low_before_sum = options->low_before_sum;
    epilogue->high_before_sum = options->high_before_sum;
    epilogue->low = options->low;
    epilogue->high = options->high;
    epilogue->has_residual = options->has_residual;
    epilogue->has_float_bias = tensors->float_bias != NULL;
    epilogue->round_down = options->round_down;
    epilogue->integers_only = options->integers_only;
    epilogue->wide_bias =
        survey->largest_sum + (options->integers_only ? fabs((double)options->output_zero) : 0) > INT32_MAX;
    epilogue->clamps_before_sum = isfinite(options->low_before_sum) || isfinite(options->high_before_sum);

    double largest = survey->largest_value;
    if (options->has_residual)
        largest = fmax(largest, fmax(options->low_before_sum, -options->high_before_sum)) +
                  255 * fabs(options->residual_factor);
    epilogue->in_registers = bm_dtype_bytes(options->output_type) == 1 && !options->round_down && largest < 2e9 &&
                             (!options->has_residual || bm_dtype_bytes(options->residual_type) == 1);
    const uint32_t shift = bm_unsigned_shift(options->output_type);
    epilogue->zero_words = (options->output_zero + shift) * 0x00010001u;
    epilogue->low_bytes = as_unsigned_byte(options, options->low) * 0x01010101u;
    epilogue->high_bytes = as_unsigned_byte(options, options->high) * 0x01010101u;
    epilogue->flip_bytes = shift * 0x01010101u;
    epilogue->adjusts_bytes = epilogue->low_bytes || ~epilogue->high_bytes || shift;
}

// One place where an output channel is packed. A folded depthwise layer has several for each.
typedef struct {
    int64_t block, channel;
    int in_block, slot;
    int64_t weights_at; // bytes to the slot's first weight
    const int64_t *positions;
} channel_place;

// Calls `visit` for each place.
static bm_status visit_channels(const bm_conv_layout *layout, void (*visit)(const channel_place *, void *),
                                void *context) {
    int64_t *positions = malloc(weights_per_channel(&layout->shape) * sizeof *positions);
    if (!positions) return bm_fail(BM_NO_MEMORY, "no memory to pack the weights");
    const bm_conv_algorithm *algorithm = bm_algorithm_of(layout);
    int known_vectors = 0;
    for (int64_t index = 0; index < layout->blocks; index++) {
        const bm_block block = algorithm->block(layout, index);
        for (int in_block = 0; in_block < block.channels; in_block++) {
            // Positions depend on the channel only where a lane's channels share their inputs.
            if (algorithm->lane_order == BM_BY_LANE || block.vectors != known_vectors)
                algorithm->weight_positions(layout, &block, in_block, positions);
            known_vectors = block.vectors;
            const int slot = bm_conv_slot(layout, algorithm->lane_order, in_block);
            visit(&(channel_place){index, (block.first_output + in_block) % layout->shape.out_channels, in_block, slot,
                                   bm_conv_weights_at(layout, &block) + 4 * slot, positions},
                  context);
        }
    }
    free(positions);
    return BM_OK;
}

typedef struct {
    const bm_conv_tensors *tensors;
    bm_conv_layout *layout;
} packing;

// The zero point that packing subtracts from a channel's unsigned weights.
static int folded_zero(const bm_conv_layout *layout, int zero) { return layout->dense.window_sums ? 128 : zero; }

// Packs `run` weights at a time, which must be neighbours in the packed form too.
BM_INLINE void pack_runs(channel_weights weights, int zero, const int64_t *positions, uint8_t *packed, int depth,
                         int run) {
    for (int64_t first = 0; first < weights.count; first += run) {
        uint8_t bytes __attribute__((vector_size(4))) = {0};
        int16_t words[4];
        memcpy(&bytes, weights.bytes + first, run);
        bytes = (bytes ^ (uint8_t)weights.flip) - (uint8_t)zero;
        BM_UNROLLED (i, run) words[i] = (weights.bytes[first + i] ^ weights.flip) - zero;
        memcpy(packed + positions[first] * (4 / depth), depth == 4 ? (void *)&bytes : words, run * (4 / depth));
    }
}

static void pack_weights(const bm_conv_layout *layout, channel_weights weights, const int64_t *positions,
                         uint8_t *packed) {
    const int zero = folded_zero(layout, weights.zero);
    const bool whole_steps =
        bm_algorithm_of(layout)->lane_order == BM_BY_VECTOR && weights.count == layout->steps * layout->depth;
    if (layout->depth == 4)
        whole_steps ? pack_runs(weights, zero, positions, packed, 4, 4)
                    : pack_runs(weights, zero, positions, packed, 4, 1);
    else
        whole_steps ? pack_runs(weights, zero, positions, packed, 2, 2)
                    : pack_runs(weights, zero, positions, packed, 2, 1);
}

// Wraps, like the sums that it corrects.
static uint32_t sum_weights(channel_weights weights, int64_t first, int64_t count) {
    return distance_from(0, weights, first, first + count) - count * weights.zero;
}

static void pack_channel(const channel_place *place, void *context) {
    const packing *job = context;
    bm_conv_layout *layout = job->layout;
    const channel_weights weights = weights_of(&layout->shape, layout->weight_type, job->tensors, place->channel);
    pack_weights(layout, weights, place->positions, (uint8_t *)layout + place->weights_at);

    uint32_t *arrays = (uint32_t *)((uint8_t *)layout + bm_conv_channel_arrays_at(layout, place->block));
    const int slots = layout->slots;
    const int64_t parts = layout->dense.skips_taps ? bm_window_taps(&layout->shape.window) : 1,
                  length = weights.count / parts;
    uint32_t padding_products = 0;
    for (int64_t part = 0; part < parts; part++) {
        const uint32_t products = bm_conv_padding(layout) * sum_weights(weights, part * length, length);
        if (layout->dense.skips_taps) arrays[(BM_CHANNEL_ARRAYS + part) * slots + place->slot] = products;
        padding_products += products;
    }
    const int32_t bias = job->tensors->bias ? job->tensors->bias[place->channel] : 0;
    const bool is_wide = layout->epilogue.wide_bias && llabs(bias) + UINT8_MAX * layout->largest_weight_sum > INT32_MAX;
    arrays[BM_START * slots + place->slot] = (is_wide ? 0 : bias) - padding_products;
    arrays[BM_WEIGHT_ZERO * slots + place->slot] = weights.zero - folded_zero(layout, weights.zero);

    uint32_t *finishing = arrays + (layout->epilogue.in_registers ? place->slot : place->in_block);
    finishing[BM_WIDE_BIAS * slots] = is_wide ? bias : 0;
    memcpy(finishing + BM_MULTIPLIER * slots, job->tensors->multiplier + place->channel, 4);
    if (job->tensors->float_bias)
        memcpy(finishing + BM_FLOAT_BIAS * slots, job->tensors->float_bias + place->channel, 4);
}

bm_status bm_conv_lay_out(const bm_conv_options *options, const bm_conv_tensors *tensors, bm_isa isa,
                          bm_conv_draft *draft) {
    weight_survey survey;
    bm_status status = survey_weights(options, tensors, &survey);
    if (status) return status;

    bm_conv_layout layout;
    memset(&layout, 0, sizeof layout);
    layout.shape = options->shape;
    layout.spatial_axes = options->spatial_axes;
    layout.weight_type = options->weight_type;
    layout.input_type = options->input_type;
    layout.input_zero = options->input_zero + bm_unsigned_shift(options->input_type);
    layout.largest_weight = survey.largest_weight;
    layout.largest_weight_sum = survey.largest_weight_sum;
    choose_epilogue(&layout.epilogue, options, tensors, &survey);
    bm_choose_algorithm(&layout, isa, &(bm_conv_weights){tensors, survey.fits_int8});
    bm_write_packed_header(&layout.header, BM_PACKED_CONV, layout.isa, layout.bytes, bm_algorithm_of(&layout)->name,
                           &layout.shape);

    _Static_assert(sizeof layout <= sizeof draft->layout, "a draft holds a layout");
    memcpy(draft->layout, &layout, sizeof layout);
    draft->packed_bytes = layout.bytes;
    return BM_OK;
}

bm_status bm_conv_pack(const bm_conv_draft *draft, const bm_conv_tensors *tensors, void *packed) {
    memset(packed, 0, draft->packed_bytes);
    bm_conv_layout *layout = memcpy(packed, draft->layout, sizeof *layout);
    bm_status status = visit_channels(layout, pack_channel, &(packing){tensors, layout});
    if (!status && bm_algorithm_of(layout)->finish_packing) bm_algorithm_of(layout)->finish_packing(layout);
    return status;
}

typedef struct {
    const bm_conv_layout *layout;
    const int32_t *weight_zero;
    uint8_t *weight;
} unpacking;

static void unpack_channel(const channel_place *place, void *context) {
    const unpacking *job = context;
    const bm_conv_layout *layout = job->layout;
    const void *packed = (const uint8_t *)layout + place->weights_at;
    const int flip = bm_unsigned_shift(layout->weight_type),
              zero = folded_zero(layout, job->weight_zero[place->channel] + flip);
    const int64_t count = weights_per_channel(&layout->shape);
    for (int64_t i = 0; i < count; i++) {
        int value = layout->depth == 4 ? ((const int8_t *)packed)[place->positions[i]]
                                       : ((const int16_t *)packed)[place->positions[i]];
        job->weight[place->channel * count + i] = (value + zero) ^ flip;
    }
}

bm_status bm_conv_unpack(const void *packed, const int32_t *weight_zero, void *weight) {
    const bm_conv_layout *layout = packed;
    const bm_conv_algorithm *algorithm = bm_algorithm_of(layout);
    bm_conv_layout *restored = NULL;
    if (algorithm->restore_weights) {
        if (!(restored = malloc(layout->bytes))) return bm_fail(BM_NO_MEMORY, "no memory to unpack the weights");
        layout = memcpy(restored, layout, layout->bytes);
        algorithm->restore_weights(restored);
    }
    bm_status status = visit_channels(layout, unpack_channel, &(unpacking){layout, weight_zero, weight});
    free(restored);
    return status;
}
