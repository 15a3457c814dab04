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

BM_INLINE vf unchanged(vf value) { return value; }

BM_INLINE void store_activated(vf function(vf), const bm_outputs *to, const vf *values, int vectors, tile_place place) {
    const float *addend = to->epilogue.addend == BM_ADDEND_LAST ? to->addend : NULL,
                factor = to->epilogue.addend_factor;
    const int64_t pitch = to->pitch, count = place.rows * vectors;
    float *y = to->first;
    for (int v = 0; v < vectors; v++) {
        const int lanes = v < vectors - 1 ? LANES : place.last_lanes;
#define FOR_EACH_ROW for (int64_t i = v, at = place.at + v * LANES; i < count; i += vectors, at += pitch)
        if (lanes == LANES && !addend)
            FOR_EACH_ROW vf_store(y + at, function(values[i]));
        else
            FOR_EACH_ROW {
                const vf value = function(values[i]);
                vf_store_lanes(y + at, addend ? value + factor * vf_load_lanes(addend + at, lanes) : value, lanes);
            }
    }
}

// Out of line, as a tile has no registers to spare for an activation. `values` is [rows][vectors].
BM_NOINLINE void activate_and_store(const bm_outputs *to, const vf *values, int vectors, const tile_place *place) {
#define CASE(activation, function)                                                                                     \
    case activation:                                                                                                   \
        store_activated(function, to, values, vectors, *place);                                                        \
        break
    switch (to->epilogue.activation) {
        CASE(BM_NO_ACTIVATION, unchanged);
        CASE(BM_GELU, vf_gelu);
        CASE(BM_GELU_TANH, vf_gelu_tanh);
        CASE(BM_SILU, vf_silu);
        CASE(BM_HARD_SWISH, vf_hard_swish);
    }
#undef CASE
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
    const bool adds_part = is_partial && to->addend;
    if (!adds_part)
        add_and_clamp(to, values, rows, vectors, (tile_place){place.at, place.column, place.rows, lanes}, has_bias);
    if (is_partial || to->epilogue.activation || to->epilogue.addend == BM_ADDEND_LAST) {
        const tile_place copy = place;
        vf spilled[MOST_TILE_ROWS * MOST_TILE_VECTORS];
        FOR_EACH_SUM spilled[row * vectors + v] = values[row][v];
        adds_part ? finish_partial_tile(to, spilled, vectors, &copy, has_bias)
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
