// Facts about element types.
#pragma once

#include "base/compiler.h"
#include "bytemill.h"

BM_INLINE int bm_dtype_bytes(bm_dtype type) {
    return type == BM_I64 ? 8 : type == BM_I32 || type == BM_F32 ? 4 : type == BM_F16 ? 2 : 1;
}

// What to add to a byte type's values to make them unsigned. Flipping the top bit does the same.
BM_INLINE int bm_unsigned_shift(bm_dtype type) { return type == BM_I8 ? 128 : 0; }
