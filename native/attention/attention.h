// Attention in float32: softmax(scale * Q K^T + bias) V. plan.c finds each sequence and head among tokens that lie end
// to end, batched.c does so in a padded batch, and kernels.c computes one head of one sequence.
//
// The kernel copies the head's keys and values into scratch, and then takes six queries at a time: their scores against
// all keys, a softmax of each row, and the weighted sums of the values. Only those six rows of scores ever exist, so
// memory grows with the length and not with its square.
#pragma once

#include "base/compiler.h"
#include "matmul/matrices.h"
#include "simd/isa.h"

enum {
    BM_ATTENTION_QUERIES = 6,
    BM_MAX_KEYS = INT32_MAX / 2, // the kernel numbers them in 32-bit lanes
    BM_ATTENTION_PADDING = 64,   // rows in scratch are padded to a multiple of this, the widest tile
};

typedef struct {
    bm_float_rows q, k, v;
    // Added to the scaled scores, unless NULL. With a pitch of -1 it depends only on key - query, and with 0 on the
    // key.
    bm_float_rows bias;
    // Unless NULL, row i is [cos | sin] of the angles by which query i and key i turn.
    const float *rotary;
    int64_t queries, keys, head_size, value_size;
    int64_t look_back, look_ahead; // query i sees the keys from i - look_back to i + look_ahead
    float scale;
    bool zero_for_nan; // as in bm_batched_attention_options
    float *output;
    int64_t output_pitch;
    float *scratch;
    int64_t next_head; // elements from these rows to those of the head that runs next, to prefetch them; or 0
} bm_attention_job;

static inline int64_t bm_attention_scratch_floats(int64_t keys, int64_t head_size, int64_t value_size) {
    const int64_t padded_keys = bm_round_up(keys, BM_ATTENTION_PADDING) + BM_ATTENTION_PADDING;
    const int64_t head = bm_round_up(head_size, BM_ATTENTION_PADDING);
    return padded_keys * (head + bm_round_up(value_size, BM_ATTENTION_PADDING) + BM_ATTENTION_QUERIES) +
           BM_ATTENTION_QUERIES * head;
}

typedef struct {
    void (*attend)(const bm_attention_job *job);
} bm_attention_kernels;

BM_DECLARE_KERNELS(bm_attention_kernels, bm_attention);
