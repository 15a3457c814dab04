// Offsets and indices lie in the caller's memory, where another of its threads may change them during a run. So a value
// is never checked and then read again: either it is read once and that reading is checked, or a copy is checked.
#pragma once

#include "base/compiler.h"
#include "bytemill.h"

// A read that the compiler cannot repeat. A volatile one would cost a loop an instruction for its address.
BM_INLINE int64_t bm_read_once(const int64_t *from) {
    int64_t value = *from;
    __asm__("" : "+r"(value));
    return value;
}

// Reads an offset into `offset`. False unless it is from `low` to `high`, of which `high` is not the smaller.
BM_INLINE bool bm_read_offset(const int64_t *from, int64_t low, int64_t high, int64_t *offset) {
    *offset = bm_read_once(from);
    return (uint64_t)*offset - low <= (uint64_t)(high - low);
}

BM_INLINE bool bm_offsets_span(const int64_t *offsets, int64_t sequences, int64_t rows) {
    return offsets[0] == 0 && offsets[sequences] == rows;
}

// Whether the `sequences` + 1 offsets run from 0 to `rows` without going back. The error says "the number of
// `rows_name`".
bm_status bm_check_offsets(const int64_t *offsets, int64_t sequences, int64_t rows, const char *rows_name);

// Copies the offsets, and checks the copy.
bm_status bm_copy_offsets(int64_t *copy, const int64_t *offsets, int64_t sequences, int64_t rows,
                          const char *rows_name);
