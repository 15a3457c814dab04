// The float epilogue, which every float tile ends with: the bias, the addend, the clamp and the activation.
#pragma once

#include "gemm/gemm.h"
#include "gemm/step.h"
#include "simd/exponential.h"
#include "simd/lanes.h"

#define FOR_EACH_SUM                                                                                                   \
    BM_UNROLLED (row, rows)                                                                                            \
        BM_UNROLLED (v, vectors)

// The part of a tile that exists. Its last vector may be partial.
typedef struct {
    int64_t at, column; // in floats: from the first output to the tile's, and from the first bias to its own
    int rows, last_lanes;
} tile_place;

// What comes before the activation. `rows` and `vectors` are constants.
BM_INLINE void add_and_clamp(const bm_outputs *to, vf values[][MOST_TILE_VECTORS], int rows, int vectors,
                             tile_place place, bool has_bias) {
    const bm_float_epilogue *epilogue = &to->epilogue;
    const bool adds_bias = !has_bias && to->bias;
#define ADD_BIAS FOR_EACH_SUM values[row][v] += vf_load(to->bias + place.column + v * LANES)
    if (adds_bias && epilogue->addend != BM_ADDEND_THEN_BIAS) ADD_BIAS;
    if (epilogue->addend == BM_ADDEND_THEN_BIAS || epilogue->addend == BM_BIAS_THEN_ADDEND) {
        FOR_EACH_SUM if (row < place.rows) {
            const float *addend = to->addend + place.at + row * to->pitch + v * LANES;
            values[row][v] +=
                epilogue->addend_factor * vf_load_lanes(addend, v < vectors - 1 ? LANES : place.last_lanes);
        }
        if (adds_bias && epilogue->addend == BM_ADDEND_THEN_BIAS) ADD_BIAS;
    }
    if (epilogue->clamps) {
        const vf low = vf_splat(epilogue->low), high = vf_splat(epilogue->high);
        FOR_EACH_SUM values[row][v] = vf_clamp(values[row][v], low, high);
    }
}

BM_INLINE void activate(vf function(vf), vf *values, int count) {
    for (int i = 0; i < count; i++) values[i] = function(values[i]);
}

// Out of line, as a tile has no registers to spare for an activation. `values` is [rows][vectors].
BM_NOINLINE void activate_and_store(const bm_outputs *to, vf *values, int vectors, const tile_place *place) {
    const int count = place->rows * vectors, last_lanes = place->last_lanes;
    switch (to->epilogue.activation) {
    case BM_NO_ACTIVATION:
        break;
    case BM_GELU:
        activate(vf_gelu, values, count);
        break;
    case BM_GELU_TANH:
        activate(vf_gelu_tanh, values, count);
        break;
    case BM_SILU:
        activate(vf_silu, values, count);
        break;
    case BM_HARD_SWISH:
        activate(vf_hard_swish, values, count);
        break;
    }
    const float *addend = to->epilogue.addend == BM_ADDEND_LAST ? to->addend : NULL,
                factor = to->epilogue.addend_factor;
    const int64_t pitch = to->pitch, first = place->at;
    float *y = to->first;
#define STORE_COLUMN(value, lanes)                                                                                     \
    for (int64_t i = v, at = first + v * LANES; i < count; i += vectors, at += pitch)                                  \
    vf_store_lanes(y + at, value, lanes)
    for (int v = 0; v < vectors; v++)
        if (v == vectors - 1 && last_lanes < LANES)
            STORE_COLUMN(addend ? values[i] + factor * vf_load_lanes(addend + at, last_lanes) : values[i], last_lanes);
        else if (addend)
            STORE_COLUMN(values[i] + factor * vf_load(addend + at), LANES);
        else
            STORE_COLUMN(values[i], LANES);
}

// Without masks, moving part of a vector takes too much code for every tile to have its own copy.
BM_NOINLINE void finish_partial_tile(const bm_outputs *to, vf *values, int vectors, const tile_place *place,
                                     bool has_bias) {
    for (int row = 0; row < place->rows; row++)
        for (int v = 0; v < vectors; v++) {
            const tile_place one = {place->at + row * to->pitch + v * LANES, place->column + v * LANES, 1,
                                    v < vectors - 1 ? LANES : place->last_lanes};
            vf value[1][MOST_TILE_VECTORS];
            value[0][0] = values[row * vectors + v];
            add_and_clamp(to, value, 1, 1, one, has_bias);
            values[row * vectors + v] = value[0][0];
        }
    activate_and_store(to, values, vectors, place);
}

// `rows` and `vectors` are constants. A tile that `has_bias` has added it already.
BM_INLINE void finish_tile(const bm_outputs *to, vf values[][MOST_TILE_VECTORS], int rows, int vectors,
                           tile_place place, bool has_bias) {
    const bool is_partial = __builtin_expect(!HAS_BYTE_MASKS && place.last_lanes < LANES, false);
    const int lanes = HAS_BYTE_MASKS ? place.last_lanes : LANES;
    if (!is_partial)
        add_and_clamp(to, values, rows, vectors, (tile_place){place.at, place.column, place.rows, lanes}, has_bias);
    if (is_partial || to->epilogue.activation || to->epilogue.addend == BM_ADDEND_LAST) {
        const tile_place copy = place;
        vf spilled[MOST_TILE_ROWS * MOST_TILE_VECTORS];
        FOR_EACH_SUM spilled[row * vectors + v] = values[row][v];
        is_partial ? finish_partial_tile(to, spilled, vectors, &copy, has_bias)
                   : activate_and_store(to, spilled, vectors, &copy);
        return;
    }
    float *y = to->first + place.at;
    const int64_t pitch = to->pitch;
    FOR_EACH_SUM if (row < place.rows)
        vf_store_lanes(y + row * pitch + v * LANES, values[row][v], v < vectors - 1 ? LANES : lanes);
}

// An epilogue's loads and stores lie a row apart, which the hardware does not foresee.
BM_INLINE void prefetch_outputs(const bm_outputs *to, int64_t at, int rows, int vectors) {
    const float *needed = (to->addend ? to->addend : to->first) + at;
    BM_UNROLLED (row, rows)
        BM_UNROLLED (line, vectors * VECTOR_BYTES / BM_CACHE_LINE)
            __builtin_prefetch((const uint8_t *)(needed + row * to->pitch) + line * BM_CACHE_LINE);
}
