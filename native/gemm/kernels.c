// The table of kernels. A new precision, or a new instruction for an old one, is one more file and one more row.
#include "gemm/gemm.h"

#include <string.h>

// The lowest cost wins, and of equals the first. Kernels that suit the same arithmetic give the same bits, except that
// the narrow one adds in another order, so its cost is the same on every CPU.
static const struct {
    bm_weight_format format;
    const bm_gemm_kernel *(*on)(bm_isa isa);
} KERNELS[] = {
    {BM_WEIGHTS_FLOAT32, BM_KERNELS_BY_ISA(bm_gemm_narrow)}, {BM_WEIGHTS_FLOAT32, BM_KERNELS_BY_ISA(bm_gemm_groups)},
    {BM_WEIGHTS_FLOAT32, BM_KERNELS_BY_ISA(bm_gemm_floats)}, {BM_WEIGHTS_FLOAT16, BM_KERNELS_BY_ISA(bm_gemm_halves)},
    {BM_WEIGHTS_BLOCKS, BM_KERNELS_BY_ISA(bm_gemm_blocks)},  {BM_WEIGHTS_INT16, BM_KERNELS_BY_ISA(bm_gemm_words)},
    {BM_WEIGHTS_INT8, BM_KERNELS_BY_ISA(bm_gemm_bytes)},
};

const bm_gemm_kernel *bm_kernel_on(const bm_matrix *matrix, bm_isa isa) { return KERNELS[matrix->kernel].on(isa); }

// Matrices are copied with memcpy, which keeps the gaps between their fields zero: packing is repeatable to the byte.
const bm_gemm_kernel *bm_choose_kernel(bm_matrix *matrix, bm_isa isa) {
    bm_matrix blank, candidate;
    memcpy(&blank, matrix, sizeof blank);
    matrix->row_cycles = BM_UNSUITED;
    for (size_t number = 0; number < sizeof KERNELS / sizeof *KERNELS; number++) {
        if (KERNELS[number].format != blank.arithmetic.format) continue;
        const bm_gemm_kernel *kernel = KERNELS[number].on(isa);
        memcpy(&candidate, &blank, sizeof candidate);
        candidate.kernel = number, candidate.isa = kernel->isa;
        candidate.row_cycles = kernel->lay_out(&candidate);
        if (candidate.row_cycles < matrix->row_cycles) memcpy(matrix, &candidate, sizeof candidate);
    }
    return matrix->row_cycles < BM_UNSUITED ? bm_kernel_of(matrix) : NULL;
}
