// Attention: softmax(scale * Q K^T + bias) V, in float32 or int16. plan.c finds each head of each sequence, and
// kernels.c computes some queries of one, with the products of gemm/ and the softmax of softmax.h.
//
// The kernel packs one block of keys and values at a time, so that they stay in L2 at any length. Against that block it
// takes a group of queries: their scores, their weights, and the weighted sums of the values. A query keeps its highest
// score and its total weight from block to block, and its sums so far shrink when a higher score turns up. Blocks
// count from the start of the sequence, and a hidden key adds zero, so no group, thread or batch shows in the bits.
//
// In int16, queries, keys and each query's weights are scaled by their lengths, as in any int16 product. Each value has
// a scale of its own, which goes into its weight. So no key affects a query that does not see it.
#pragma once

#include "bytemill.h"
#include "gemm/gemm.h"
#include "gemm/matrices.h"

enum {
    BM_KEY_BLOCK = BM_MOST_SCALED_ROWS,
    BM_QUERY_GROUP = 12,
    BM_QUERY_SPAN = 22 * BM_QUERY_GROUP,
    // Holds the distances that a group reaches in a block or a span, rounded out to whole panels at both ends.
    BM_DISTANCE_PITCH = BM_KEY_BLOCK + 2 * BM_WIDEST_TILE + 16,
    BM_MAX_KEYS = INT32_MAX / 2, // the kernel numbers them in 32-bit lanes
};

typedef struct {
    float highest, total;
} bm_query_state;

// What a thread has packed. Heads that share their keys, and parts of one head, find them still there.
typedef struct {
    const float *keys, *values; // where the block came from, or NULL
    int64_t first, count;
    bm_matrix value_matrix;
    bm_columns key_columns, value_columns;
    float largest_key; // the largest magnitude of an element, or -1 until it is needed
    _Alignas(BM_CACHE_LINE) float value_scales[BM_KEY_BLOCK];
} bm_key_block;

// One thread's scratch.
typedef struct {
    bm_key_block *block;
    uint8_t *keys, *values; // packed
    uint8_t *converted;     // a group's queries or weights
    float *scores;          // [BM_QUERY_GROUP][score_pitch]
    float *turned;          // a block's keys or a group's queries, after their rotation
    bm_query_state *states; // for each query
    int64_t score_pitch;
} bm_attention_scratch;

// One head's part of `position_vectors`, and the scratch that goes with it.
typedef struct {
    const bm_matrix *matrix;
    const bm_gemm_kernel *product;
    bm_columns for_queries, for_keys;
    float *by_distance; // [BM_QUERY_GROUP][BM_DISTANCE_PITCH]
    float *key_terms;   // [BM_QUERY_SPAN][score_pitch]
} bm_position_terms;

typedef struct {
    const bm_attention_options *options;
    const bm_matrix *key_matrix; // as deep as a head
    const bm_gemm_kernel *product;
    bm_float_rows q, k, v;
    // Unless NULL. With a pitch of -1 it depends only on key - query, and with 0 on the key.
    bm_float_rows bias;
    const float *rotary;
    const bm_position_terms *positions; // or NULL
    int64_t first_query, end_query;
    int64_t keys; // at least one
    float *output;
    bm_attention_scratch scratch;
    int64_t next_head; // elements from these rows to those of the head that runs next, to prefetch them; or 0
} bm_attention_job;

typedef struct {
    void (*attend)(const bm_attention_job *job);
    void (*pack)(const bm_attention_job *job); // keys that are one block. `attend` then only reads what is packed
} bm_attention_kernels;

BM_DECLARE_KERNELS(const bm_attention_kernels, bm_attention);
