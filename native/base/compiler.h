// The bottom of the native code, which everything else includes: compiler attributes, the macros that keep a tile in
// registers, and small integer arithmetic.
#pragma once

#include <stdint.h>

// BM_UNROLLED is a loop with a constant count, unrolled whole so that arrays indexed by it live in registers.
#ifdef BM_QUICK_BUILD // for tests: one copy of each tile makes the same accesses, and compiles many times faster
#define BM_INLINE static inline
#define BM_UNROLLED(index, count) for (int index = 0; index < (count); index++)
#else
#define BM_INLINE static inline __attribute__((always_inline))
#define BM_UNROLLED(index, count) _Pragma("GCC unroll 32") for (int index = 0; index < (count); index++)
#endif
#define BM_NOINLINE static __attribute__((noinline))

// Runs `call(n)` for the n from 1 to `most` (at most 8) that `value` equals. Only a literal n, unlike the index of an
// unrolled loop, is known early enough for the callee's arrays to live in registers.
// clang-format off
#define BM_WITH_CONSTANT(value, most, call)                                                                            \
    do {                                                                                                               \
        switch (value) {                                                                                               \
            BM_CASE_(1, most, call) BM_CASE_(2, most, call) BM_CASE_(3, most, call) BM_CASE_(4, most, call)            \
            BM_CASE_(5, most, call) BM_CASE_(6, most, call) BM_CASE_(7, most, call) BM_CASE_(8, most, call)            \
        }                                                                                                              \
    } while (0)
#define BM_CASE_(n, most, call) case n: if (n <= (most)) call(n); break;
// clang-format on

// Hides a pointer's value from the compiler, so that it loads what is pointed to again. In a tile that has no register
// to spare, that is cheaper than keeping the value and spilling a sum.
#define BM_OPAQUE(pointer) __asm__ volatile("" : "+r"(pointer))

enum {
    BM_CACHE_LINE = 64,
    BM_PREFETCH_BYTES = 8192, // of a stream of weights, in flight to cover the latency of main memory
};

BM_INLINE int64_t bm_min(int64_t a, int64_t b) { return a < b ? a : b; }
BM_INLINE int64_t bm_max(int64_t a, int64_t b) { return a > b ? a : b; }
BM_INLINE int64_t bm_clamp(int64_t value, int64_t low, int64_t high) { return bm_min(bm_max(value, low), high); }
BM_INLINE int64_t bm_divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
BM_INLINE int64_t bm_round_up(int64_t value, int64_t unit) { return bm_divide_up(value, unit) * unit; }

// Where part `index` starts when `total` is cut into `parts` as evenly as can be, the larger ones first.
BM_INLINE int64_t bm_part_start(int64_t total, int64_t parts, int64_t index) {
    return total / parts * index + bm_min(index, total % parts);
}
