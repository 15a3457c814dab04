#include "base/cpu.h"

#include "bytemill.h"

#include <string.h>

// Whether a name that does not end with a zero is `feature`.
static inline bool is(const char *feature, const char *name, size_t length) {
    return strlen(feature) == length && !memcmp(feature, name, length);
}

#ifdef __x86_64__
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 }; // the registers that the operating system must save

// Where `cpuid` reports each feature.
static const struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, state;
} FEATURES[] = {
    {"fma", 1, 0, ECX, 12, YMM_STATE},
    {"f16c", 1, 0, ECX, 29, YMM_STATE},
    {"bmi", 7, 0, EBX, 3, 0},
    {"bmi2", 7, 0, EBX, 8, 0},
    {"avx2", 7, 0, EBX, 5, YMM_STATE},
    {"avxvnni", 7, 1, EAX, 4, YMM_STATE},
    {"avx512f", 7, 0, EBX, 16, ZMM_STATE},
    {"avx512dq", 7, 0, EBX, 17, ZMM_STATE},
    {"avx512bw", 7, 0, EBX, 30, ZMM_STATE},
    {"avx512vl", 7, 0, EBX, 31, ZMM_STATE},
    {"avx512vnni", 7, 0, ECX, 11, ZMM_STATE},
};

// The registers that the operating system saves; none if AVX is missing or turned off.
static unsigned saved_state(void) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !(ecx & bit_OSXSAVE) || !(ecx & bit_AVX)) return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return eax;
}

static bool has_feature(const char *name, size_t length) {
    static _Atomic unsigned state; // a virtual machine takes tens of microseconds to tell it
    if (!state) state = saved_state();
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++) {
        if (!is(FEATURES[i].name, name, length)) continue;
        unsigned words[4];
        return (state & FEATURES[i].state) == FEATURES[i].state &&
               __get_cpuid_count(FEATURES[i].leaf, FEATURES[i].subleaf, words, words + 1, words + 2, words + 3) &&
               words[FEATURES[i].word] >> FEATURES[i].bit & 1;
    }
    return false;
}

static bool is_zen_3_or_4(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (eax >> 8 & 0xf) + (eax >> 20 & 0xff) == 0x19; // the family
}
#else
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

enum { DOTPROD_BIT = 20, I8MM_BIT = 13 }; // an old C library's headers lack them

static bool has_feature(const char *name, size_t length) {
    return (is("dotprod", name, length) && getauxval(AT_HWCAP) >> DOTPROD_BIT & 1) ||
           (is("i8mm", name, length) && getauxval(AT_HWCAP2) >> I8MM_BIT & 1);
}
#else
#define has_feature(name, length) false
#endif
static bool is_zen_3_or_4(void) { return false; }
#endif

bool bm_cpu_has(const char *features) {
    for (size_t length; (length = strcspn(features, " ")); features += length + (features[length] == ' '))
        if (!has_feature(features, length)) return false;
    return true;
}

static _Atomic int splits_vectors = -1;

bool bm_splits_vectors(void) {
    if (splits_vectors < 0) splits_vectors = is_zen_3_or_4();
    return splits_vectors;
}

void bm_assume_split_vectors(bool splits) { splits_vectors = splits; }
