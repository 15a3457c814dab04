// One element between memory and a map's float32 or int32, for the types too rare to deserve vectors.
#pragma once

#include "base/compiler.h"
#include "bytemill.h"

#include <math.h>
#include <string.h>

// Toward zero. NaN gives zero and huge values saturate, where CPUs would differ.
BM_INLINE int64_t bm_truncate(double value) {
    return value != value    ? 0
           : value > 0x1p62  ? INT64_C(1) << 62
           : value < -0x1p62 ? -(INT64_C(1) << 62)
                             : (int64_t)value;
}

// To nearest, ties to even.
BM_INLINE uint16_t bm_half_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t sign = bits >> 16 & 0x8000, size = bits & INT32_MAX;
    if (value != value) return sign | 0x7e00;
    if (fabsf(value) >= 65520.0f) return sign | 0x7c00;
    if (fabsf(value) < 0x1p-14f) return sign | (uint32_t)(fabsf(value) * 0x1p24f + 0x1p23f - 0x1p23f);
    return sign | (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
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
    case BM_F64:
        return bm_truncate(((const double *)from)[index]);
    default:
        return ((const int64_t *)from)[index];
    }
}

BM_INLINE float bm_read_float(bm_dtype dtype, const void *from, int index) {
    if (dtype == BM_F64) return (float)((const double *)from)[index];
    if (dtype == BM_U64) return (float)((const uint64_t *)from)[index];
    return (float)bm_read_integer(dtype, from, index);
}

// A double holds any float32 and any int32. Integer types keep the low bits.
BM_INLINE void bm_write(bm_dtype dtype, void *to, int index, double value) {
    switch (dtype) {
    case BM_BOOL:
        ((uint8_t *)to)[index] = value != 0;
        break;
    case BM_F16:
        ((uint16_t *)to)[index] = bm_half_bits((float)value);
        break;
    case BM_F32:
        ((float *)to)[index] = (float)value;
        break;
    case BM_F64:
        ((double *)to)[index] = value;
        break;
    case BM_U8:
    case BM_I8:
        ((uint8_t *)to)[index] = (uint8_t)bm_truncate(value);
        break;
    case BM_U16:
    case BM_I16:
        ((uint16_t *)to)[index] = (uint16_t)bm_truncate(value);
        break;
    case BM_U32:
    case BM_I32:
        ((uint32_t *)to)[index] = (uint32_t)bm_truncate(value);
        break;
    default:
        ((int64_t *)to)[index] = bm_truncate(value);
    }
}
