// The descriptors of the instruction sets, and which of them this machine can use.
#include "simd/isa.h"

#include "base/cpu.h"
#include "bytemill.h"

const bm_isa_descriptor bm_isas[] = {BM_ISA_DESCRIPTORS};

enum { COUNT = sizeof bm_isas / sizeof *bm_isas };

const bm_isa_descriptor *bm_describe_isa(bm_isa isa) { return isa < COUNT ? &bm_isas[isa] : NULL; }

// A virtual machine takes tens of microseconds to answer a question about its CPU, so the answers are kept.
bool bm_isa_is_available(bm_isa isa) {
    static _Atomic uint32_t known; // a bit for each set; never 0 once known, since every CPU runs the portable one
    if (!known) {
#define BIT_IF_CPU_HAS(number, ...) | (uint32_t)bm_cpu_has(bm_isas[number].features) << number
        known = 0 BM_FOR_EACH_BUILT_ISA(BIT_IF_CPU_HAS, );
    }
    return isa < COUNT && known >> isa & 1;
}
