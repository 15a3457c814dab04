#include "runtime/program/arena.h"

#include "base/compiler.h"
#include "runtime/program/sanitizer.h"

#include <stdlib.h>

// The tree is a treap: ordered by `start`, with the higher `rank` on top. Ranks look random, which keeps it balanced.
struct bm_gap {
    int64_t start, bytes;
    int64_t widest; // of the gaps in this subtree
    uint64_t rank;
    bm_gap *lower, *higher;
};

static int64_t span_for(int64_t bytes) { return bm_round_up(bm_max(bytes, 1), BM_CACHE_LINE) + BM_RED_ZONE_BYTES; }

static int64_t widest_in(const bm_gap *tree) { return tree ? tree->widest : 0; }

static bm_gap *updated(bm_gap *gap) {
    gap->widest = bm_max(gap->bytes, bm_max(widest_in(gap->lower), widest_in(gap->higher)));
    return gap;
}

static bm_gap *new_gap(bm_arena *arena, int64_t start, int64_t bytes) {
    bm_gap *gap = &arena->gaps[arena->gaps_used++];
    uint64_t rank = arena->gaps_used;
    for (int round = 0; round < 2; round++) rank *= UINT64_C(0x9e3779b97f4a7c15), rank ^= rank >> 32;
    *gap = (bm_gap){.start = start, .bytes = bytes, .widest = bytes, .rank = rank};
    return gap;
}

// One tree from two, where every gap of `lower` lies below those of `higher`.
static bm_gap *join(bm_gap *lower, bm_gap *higher) {
    if (!lower || !higher) return lower ? lower : higher;
    if (lower->rank > higher->rank) {
        lower->higher = join(lower->higher, higher);
        return updated(lower);
    }
    higher->lower = join(lower, higher->lower);
    return updated(higher);
}

// Two trees from one: the gaps that start below `offset`, and the others.
static void split(bm_gap *tree, int64_t offset, bm_gap **lower, bm_gap **higher) {
    if (!tree) {
        *lower = *higher = NULL;
    } else if (tree->start < offset) {
        split(tree->higher, offset, &tree->higher, higher);
        *lower = updated(tree);
    } else {
        split(tree->lower, offset, lower, &tree->lower);
        *higher = updated(tree);
    }
}

// Cuts `bytes` from the lowest gap that has them, and returns what is left of the tree.
static bm_gap *cut(bm_gap *tree, int64_t bytes, int64_t *offset) {
    if (widest_in(tree->lower) >= bytes) {
        tree->lower = cut(tree->lower, bytes, offset);
    } else if (tree->bytes < bytes) {
        tree->higher = cut(tree->higher, bytes, offset);
    } else {
        *offset = tree->start;
        tree->start += bytes, tree->bytes -= bytes;
        if (!tree->bytes) return join(tree->lower, tree->higher);
    }
    return updated(tree);
}

bool bm_arena_start(bm_arena *arena, int64_t releases) {
    *arena = (bm_arena){.gaps = malloc((releases + 1) * sizeof(bm_gap))};
    if (arena->gaps) arena->root = new_gap(arena, 0, INT64_C(1) << 62);
    return arena->gaps;
}

void bm_arena_finish(bm_arena *arena) { free(arena->gaps); }

int64_t bm_arena_take(bm_arena *arena, int64_t bytes) {
    const int64_t span = span_for(bytes);
    int64_t offset = -1;
    if (widest_in(arena->root) < span) return offset;
    arena->root = cut(arena->root, span, &offset);
    arena->size = bm_max(arena->size, offset + span);
    return offset;
}

void bm_arena_release(bm_arena *arena, int64_t offset, int64_t bytes) {
    int64_t end = offset + span_for(bytes);
    bm_gap *lower, *higher, *neighbour;
    split(arena->root, offset, &lower, &higher);
    // A gap that touches the span on either side leaves its tree, and becomes part of the new one.
    split(higher, end + 1, &neighbour, &higher);
    if (neighbour) end += neighbour->bytes;
    for (neighbour = lower; neighbour && neighbour->higher;) neighbour = neighbour->higher;
    if (neighbour && neighbour->start + neighbour->bytes == offset) {
        offset = neighbour->start;
        split(lower, offset, &lower, &neighbour);
    }
    arena->root = join(join(lower, new_gap(arena, offset, end - offset)), higher);
}
