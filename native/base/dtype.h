// Facts about element types, for packing, plans and kernels alike.
#pragma once

#include "base/compiler.h"
#include "bytemill_types.h"

BM_INLINE int bm_dtype_bytes(bm_dtype type) {
    static const uint8_t bytes[] = {
        [BM_U8] = 1,  [BM_I8] = 1,  [BM_BOOL] = 1, [BM_U16] = 2, [BM_I16] = 2, [BM_F16] = 2,
        [BM_U32] = 4, [BM_I32] = 4, [BM_F32] = 4,  [BM_U64] = 8, [BM_I64] = 8, [BM_F64] = 8};
    return bytes[type];
}

// What to add to a byte type's values to make them unsigned. Flipping the top bit does the same.
BM_INLINE int bm_unsigned_shift(bm_dtype type) { return type == BM_I8 ? 128 : 0; }
