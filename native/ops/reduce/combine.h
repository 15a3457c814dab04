// The step of a reduction in plain C, for the types and the operators that have no vector kernel.
#pragma once

#include "base/compiler.h"
#include "base/status.h"
#include "bytemill.h"

static inline bm_status bm_check_reduction(bm_reduction kind, bm_dtype dtype) {
    if ((unsigned)kind > BM_REDUCE_MIN) return bm_fail(BM_INVALID, "there is no reduction %d", kind);
    if (dtype != BM_F32 && dtype != BM_F64 && dtype != BM_I64)
        return bm_fail(BM_INVALID, "a reduction takes float32, float64 or int64, not type %d", dtype);
    return BM_OK;
}

// `wrapping` is the type in which sums and products are computed. A NaN in either operand wins.
#define BM_COMBINE_(type, wrapping)                                                                                    \
    for (int64_t i = 0; i < count; i++) {                                                                              \
        const type a = ((const type *)left)[i], b = ((const type *)right)[i];                                          \
        ((type *)result)[i] = kind == BM_REDUCE_MAX       ? (b > a || b != b ? b : a)                                  \
                              : kind == BM_REDUCE_MIN     ? (b < a || b != b ? b : a)                                  \
                              : kind == BM_REDUCE_PRODUCT ? (type)((wrapping)a * (wrapping)b)                          \
                                                          : (type)((wrapping)a + (wrapping)b);                         \
    }

// Element by element. `result` may be `left`.
BM_INLINE void bm_combine(bm_reduction kind, bm_dtype dtype, const void *left, const void *right, void *result,
                          int64_t count) {
    if (dtype == BM_F32) {
        BM_COMBINE_(float, float)
    } else if (dtype == BM_F64) {
        BM_COMBINE_(double, double)
    } else {
        BM_COMBINE_(int64_t, uint64_t)
    }
}
