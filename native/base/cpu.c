// Which instruction sets this CPU and its operating system run.
#include "bytemill.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static bm_isa detect(void) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 };
    unsigned eax, ebx, ecx, edx, saved_state;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C))
        return BM_PORTABLE;
    __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(edx) : "c"(0));
    if (!has_all(saved_state, YMM_STATE) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
        !has_all(ebx, bit_AVX2 | bit_BMI | bit_BMI2))
        return BM_PORTABLE;
    if (!has_all(saved_state, ZMM_STATE) || !has_all(ebx, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return BM_AVX2;
    return has_all(ecx, bit_AVX512VNNI) ? BM_AVX512VNNI : BM_AVX512;
}

// A virtual machine takes tens of microseconds to answer cpuid.
bm_isa bm_best_isa(void) {
    static _Atomic int known = -1;
    if (known < 0) known = detect();
    return known;
}

static bool is_zen_3_or_4(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (eax >> 8 & 0xf) + (eax >> 20 & 0xff) == 0x19; // the family
}
#else
bm_isa bm_best_isa(void) { return BM_PORTABLE; }
static bool is_zen_3_or_4(void) { return false; }
#endif

static _Atomic int splits_vectors = -1;

bool bm_splits_vectors(void) {
    if (splits_vectors < 0) splits_vectors = is_zen_3_or_4();
    return splits_vectors;
}

void bm_assume_split_vectors(bool splits) { splits_vectors = splits; }
