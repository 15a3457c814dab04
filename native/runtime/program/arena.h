// Lays a run's intermediate tensors and scratch out in one block of memory, the arena, while a program is bound.
//
// Each takes the lowest gap that fits, which keeps the memory in use small and warm in cache. The gaps are kept in a
// search tree, so taking or releasing costs the logarithm of their number, however many tensors are alive.
#pragma once

#include "bytemill.h"

typedef struct bm_gap bm_gap;

typedef struct {
    int64_t size; // the end of the highest span ever taken
    bm_gap *gaps, *root;
    int64_t gaps_used;
} bm_arena;

// False if there is no memory to track that many releases. Either way, `bm_arena_finish` must follow.
bool bm_arena_start(bm_arena *arena, int64_t releases);
void bm_arena_finish(bm_arena *arena);

// The offset of a span that starts on a cache line, or -1 if the arena would pass 2^62 bytes.
int64_t bm_arena_take(bm_arena *arena, int64_t bytes);
void bm_arena_release(bm_arena *arena, int64_t offset, int64_t bytes);
