#include "base/packed.h"

#include "base/compiler.h"
#include "base/status.h"
#include "simd/isa.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char MAGIC[8] = {'b', 'y', 't', 'e', 'm', 'i', 'l', 'l'};

void bm_write_packed_header(bm_packed_header *header, bm_packed_kind kind, bm_isa isa, size_t bytes,
                            const char *algorithm, const bm_conv_shape *shape) {
    const bm_window *window = &shape->window;
    memcpy(header->magic, MAGIC, sizeof MAGIC);
    header->layout_version = BM_LAYOUT_VERSION;
    header->kind = kind;
    header->isa = isa;
    header->bytes = bytes;
    header->shape = *shape;

    char size[72] = "";
    for (int axis = 0, length = 0; axis < 3; axis++)
        if (length || window->kernel[axis] > 1)
            length += sprintf(size + length, "%c%" PRId64, length ? 'x' : '_', window->kernel[axis]);
    snprintf(header->kernel_name, sizeof header->kernel_name, "%.18s%.16s_%.12s", algorithm, size, bm_isas[isa].name);
}

bm_status bm_packed_check(const void *packed, size_t bytes, bm_packed_kind kind, const bm_conv_shape *shape) {
    const bm_packed_header *header = packed;
    if ((uintptr_t)packed % BM_CACHE_LINE) return bm_fail(BM_INVALID, "packed weights must be aligned to 64 bytes");
    if (bytes < sizeof *header || memcmp(header->magic, MAGIC, sizeof MAGIC))
        return bm_fail(BM_INVALID, "these bytes are not packed weights");
    if (header->layout_version != BM_LAYOUT_VERSION)
        return bm_fail(BM_INVALID, "the packed weights have layout version %u; this release reads version %d",
                       header->layout_version, BM_LAYOUT_VERSION);
    if (header->kind != (uint32_t)kind || memcmp(&header->shape, shape, sizeof *shape))
        return bm_fail(BM_INVALID, "the packed weights belong to another layer");
    if (!bm_isa_is_available(header->isa))
        return bm_fail(BM_INVALID, "the packed weights need an instruction set that this CPU lacks");
    if (header->bytes != bytes)
        return bm_fail(BM_INVALID, "the packed weights are %zu bytes; their header says %" PRIu64, bytes,
                       header->bytes);
    return BM_OK;
}

const char *bm_packed_kernel_name(const void *packed) { return ((const bm_packed_header *)packed)->kernel_name; }
