// A map runs a chain of elementwise operators in one pass over memory. Python compiles the chain into a short program
// (bm_map in bytemill.h). runner.c sees to broadcasting, plan.c to threads, and this kernel interprets the program on
// flat arrays. max(a * b, 0) + a, for example, is: recall input 0, mul input 1, at_least constant 0, add input 0.
#pragma once

#include "bytemill.h"
#include "simd/isa.h"

// The most bytes that one slot takes, on any instruction set.
enum { BM_MAP_SLOT_BYTES = 512 };

typedef struct {
    void (*run)(const bm_map *map, const void *const *inputs, void *output, int64_t count, void *slots);
    void (*look_up)(const uint8_t table[256], const uint8_t *input, uint8_t *output, int64_t count);
} bm_map_kernels;

typedef struct {
    void (*run)(const bm_map *map, const void *const *inputs, void *output, int64_t count, void *slots);
    // One instruction on a block of 32-bit values, computed in 64 bits and rounded or wrapped back in place.
    void (*compute_widened)(bm_map_code code, void *values, const void *operands, int count);
} bm_wide_map_kernels;

BM_DECLARE_KERNELS(const bm_map_kernels, bm_map_kernels);
BM_DECLARE_KERNELS(const bm_wide_map_kernels, bm_wide_map_kernels);
