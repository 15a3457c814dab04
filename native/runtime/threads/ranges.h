// Hands out a loop's tasks. Each thread starts on its own range of them, which keeps the same data in the same cache
// from loop to loop, and then takes from the others' ranges. A bit for each range says whether it has tasks left, so
// finding one takes the same few steps with any number of threads.
//
// These atomics only decide who runs a task. Entering and leaving the loop order the memory that the tasks touch.
#pragma once

#include "base/compiler.h"

#include <stdatomic.h>

enum { BM_MAX_THREADS = 256, BM_RANGE_WORDS = BM_MAX_THREADS / 64 };

typedef struct {
    _Alignas(BM_CACHE_LINE) _Atomic int64_t next;
    int64_t end;
} bm_task_range;

typedef struct {
    _Atomic uint64_t words[BM_RANGE_WORDS];
} bm_range_bits;

// There must be a task for each thread.
static inline void bm_fill_ranges(bm_task_range *ranges, bm_range_bits *left, int64_t tasks, int threads) {
    for (int thread = 0; thread < threads; thread++) {
        atomic_store_explicit(&ranges[thread].next, bm_part_start(tasks, threads, thread), memory_order_relaxed);
        ranges[thread].end = bm_part_start(tasks, threads, thread + 1);
    }
    for (int word = 0; word < BM_RANGE_WORDS; word++) {
        const int bits = bm_clamp(threads - 64 * word, 0, 64);
        atomic_store_explicit(&left->words[word], bits ? UINT64_MAX >> (64 - bits) : 0, memory_order_relaxed);
    }
}

// The first range with tasks left, going round from `range`, or -1.
static inline int bm_next_range(bm_range_bits *left, unsigned range) {
    for (unsigned turn = 0; turn <= BM_RANGE_WORDS; turn++) {
        const unsigned word = (range / 64 + turn) % BM_RANGE_WORDS;
        const uint64_t bits = atomic_load_explicit(&left->words[word], memory_order_relaxed);
        const uint64_t ahead = turn ? bits : bits & UINT64_MAX << range % 64;
        if (ahead) return 64 * word + __builtin_ctzll(ahead);
    }
    return -1;
}

// Returns a task, or -1 once all are taken. `*range` is the one that this thread takes from: at first, its own.
static inline int64_t bm_take_task(bm_task_range *ranges, bm_range_bits *left, int *range) {
    for (; *range >= 0; *range = bm_next_range(left, *range)) {
        const int64_t task = atomic_fetch_add_explicit(&ranges[*range].next, 1, memory_order_relaxed);
        const int64_t end = ranges[*range].end;
        _Atomic uint64_t *word = &left->words[*range / 64];
        const uint64_t bit = UINT64_C(1) << *range % 64;
        if (task >= end - 1 && atomic_load_explicit(word, memory_order_relaxed) & bit)
            atomic_fetch_and_explicit(word, ~bit, memory_order_relaxed);
        if (task < end) return task;
    }
    return -1;
}
