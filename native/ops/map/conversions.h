// Reading and writing one element, for the types too rare to deserve vector code.
#pragma once

#include "base/half.h"
#include "bytemill.h"

// Casts from float to integer go toward zero. ONNX leaves NaN and values out of range open, and CPUs differ on them, so
// these three fix an answer: NaN gives zero, 64-bit types saturate, and narrower types keep the low bits.
BM_INLINE int64_t bm_truncate_to_int64(double value) {
    return value != value ? 0 : value >= 0x1p63 ? INT64_MAX : value < -0x1p63 ? INT64_MIN : (int64_t)value;
}

// A negative value wraps, as it does for the narrower unsigned types.
BM_INLINE uint64_t bm_truncate_to_uint64(double value) {
    return value >= 0x1p64 ? UINT64_MAX : value >= 0 ? (uint64_t)value : (uint64_t)bm_truncate_to_int64(value);
}

// Zero from 2^63 on.
BM_INLINE uint32_t bm_truncate_to_low_bits(double value) { return fabs(value) < 0x1p63 ? (int64_t)value : 0; }

// Rounds toward zero, then sets the last bit if anything was lost. Rounding to nearest twice would be wrong: it takes
// 1 + 2^-11 + 2^-30 to the float32 1 + 2^-11, a tie between two float16 values, and from there down to 1.
BM_INLINE float bm_round_to_odd(double value) {
    float rounded = (float)value;
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    if (rounded < value || rounded > value) bits = (bits - (fabsf(rounded) > fabs(value))) | 1;
    memcpy(&rounded, &bits, sizeof bits);
    return rounded;
}

BM_INLINE int64_t bm_read_integer(bm_dtype dtype, const void *from, int index) {
    switch (dtype) {
    case BM_BOOL:
        return ((const uint8_t *)from)[index] != 0;
    case BM_U16:
        return ((const uint16_t *)from)[index];
    case BM_I16:
        return ((const int16_t *)from)[index];
    case BM_U32:
        return ((const uint32_t *)from)[index];
    case BM_U64:
    case BM_I64:
        return ((const int64_t *)from)[index];
    case BM_F64:
        return bm_truncate_to_low_bits(((const double *)from)[index]);
    case BM_U8:
        return ((const uint8_t *)from)[index];
    case BM_I8:
        return ((const int8_t *)from)[index];
    case BM_I32:
        return ((const int32_t *)from)[index];
    case BM_F16:
    case BM_F32:
        break; // these are only ever loaded as floats
    }
    __builtin_trap();
}

BM_INLINE float bm_read_float(bm_dtype dtype, const void *from, int index) {
    if (dtype == BM_F64) return (float)((const double *)from)[index];
    if (dtype == BM_U64) return (float)((const uint64_t *)from)[index];
    return (float)bm_read_integer(dtype, from, index);
}

// Any type but float16, which a narrow map widens first.
BM_INLINE double bm_read_double(bm_dtype dtype, const void *from, int index) {
    if (dtype == BM_F64) return ((const double *)from)[index];
    if (dtype == BM_F32) return ((const float *)from)[index];
    if (dtype == BM_U64) return (double)((const uint64_t *)from)[index];
    return (double)bm_read_integer(dtype, from, index);
}

// A double holds any float32 and any int32.
BM_INLINE void bm_write(bm_dtype dtype, void *to, int index, double value) {
    switch (dtype) {
    case BM_BOOL:
        ((uint8_t *)to)[index] = value != 0;
        break;
    case BM_F16:
        ((uint16_t *)to)[index] = bm_half_bits(value);
        break;
    case BM_F32:
        ((float *)to)[index] = (float)value;
        break;
    case BM_F64:
        ((double *)to)[index] = value;
        break;
    case BM_U8:
    case BM_I8:
        ((uint8_t *)to)[index] = (uint8_t)bm_truncate_to_low_bits(value);
        break;
    case BM_U16:
    case BM_I16:
        ((uint16_t *)to)[index] = (uint16_t)bm_truncate_to_low_bits(value);
        break;
    case BM_U32:
    case BM_I32:
        ((uint32_t *)to)[index] = bm_truncate_to_low_bits(value);
        break;
    case BM_I64:
        ((int64_t *)to)[index] = bm_truncate_to_int64(value);
        break;
    case BM_U64:
        ((uint64_t *)to)[index] = bm_truncate_to_uint64(value);
        break;
    }
}
