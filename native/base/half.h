// Rounding to float16, for the code that stores one element at a time.
#pragma once

#include "base/compiler.h"

#include <math.h>
#include <string.h>

// Rounds once, to nearest even.
static inline uint16_t bm_half_bits(double value) {
    const double size = fabs(value);
    const uint16_t sign = signbit(value) ? 0x8000 : 0;
    if (!(size < 65520)) return sign | (isnan(value) ? 0x7e00 : 0x7c00);
    if (size < 0x1p-14) return sign | (uint16_t)(size * 0x1p24 + 0x1p52 - 0x1p52);
    uint64_t bits;
    memcpy(&bits, &size, 8);
    bits += (UINT64_C(1) << 41) - 1 + (bits >> 42 & 1);
    return sign | ((bits >> 42) - ((1023 - 15) << 10));
}
