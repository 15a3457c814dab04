#include "base/offsets.h"

#include "base/status.h"

#include <inttypes.h>
#include <string.h>

bm_status bm_check_offsets(const int64_t *offsets, int64_t sequences, int64_t rows, const char *rows_name) {
    if (!bm_offsets_span(offsets, sequences, rows))
        return bm_fail(BM_INVALID,
                       "offsets run from %" PRId64 " to %" PRId64
                       "; they must run from 0 to the number of %s, %" PRId64,
                       offsets[0], offsets[sequences], rows_name, rows);
    for (int64_t i = 1; i <= sequences; i++)
        if (offsets[i] < offsets[i - 1])
            return bm_fail(BM_INVALID,
                           "offsets[%" PRId64 "] is %" PRId64 ", after %" PRId64 "; offsets must never decrease", i,
                           offsets[i], offsets[i - 1]);
    return BM_OK;
}

bm_status bm_copy_offsets(int64_t *copy, const int64_t *offsets, int64_t sequences, int64_t rows,
                          const char *rows_name) {
    return bm_check_offsets(memcpy(copy, offsets, (sequences + 1) * sizeof *offsets), sequences, rows, rows_name);
}
