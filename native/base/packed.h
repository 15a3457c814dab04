// The header that all packed weights start with. Packing writes it, and bm_packed_check reads it before a layer trusts
// bytes that came from a file. Raise BM_LAYOUT_VERSION with any change to a packed layout.
#pragma once

#include "bytemill_types.h"

typedef struct {
    char magic[8];
    uint32_t layout_version, kind, isa;
    uint64_t bytes;
    bm_conv_shape shape;
    char kernel_name[48];
} bm_packed_header;

// The kernel is named `algorithm`, then the window's size if it has more than one tap, then the instruction set.
void bm_write_packed_header(bm_packed_header *header, bm_packed_kind kind, bm_isa isa, size_t bytes,
                            const char *algorithm, const bm_conv_shape *shape);
