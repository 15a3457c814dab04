// One head of one sequence. Each score is one chain of FMAs in order of depth, each result one chain in order of keys,
// and a softmax has 16 partial sums, so the vector's width never shows in the bits.
#include "attention/attention.h"
#include "matmul/float_tile.h"
#include "simd/exponential.h"

#include <math.h>

enum { ROWS = TILE_ROWS, VECTORS = TILE_VECTORS, WIDTH = TILE_WIDTH, SUMS = 16 };
_Static_assert((int)ROWS == BM_ATTENTION_QUERIES, "the scratch has room for one tile's scores");

// The parts of the scratch.
typedef struct {
    float *keys;   // [keys / WIDTH][head_pitch][WIDTH]: transposed, so that a vector holds several keys
    float *values; // [keys][value_pitch]
    float *scores; // [ROWS][score_pitch]
    float *turned; // [ROWS][head_pitch]: queries or keys after their rotation
    int64_t head_pitch, value_pitch, score_pitch;
} staged;

// output = (a b) * factor, with a factor for each row of a. `columns` is at most WIDTH.
typedef struct {
    bm_float_rows a, b;
    int64_t depth;
    const float *factors;
    float *output;
    int64_t output_pitch;
    int columns;
} product;

BM_INLINE void multiply_tile(const product *job, int rows, int vectors) {
    vf sums[ROWS][VECTORS];
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, vectors) sums[row][v] = (vf){0};
    add_products(sums, job->a, 1, job->b, job->depth, rows, vectors);
    float *output = job->output;
    const int64_t pitch = job->output_pitch;
    const int last_lanes = job->columns - (vectors - 1) * LANES;
    BM_UNROLLED (row, rows)
        BM_UNROLLED (v, vectors) {
            const vf value = sums[row][v] * job->factors[row];
            vf_store_within(output + row * pitch + v * LANES, 0, v < vectors - 1 ? LANES : last_lanes, value);
        }
}

BM_INLINE void multiply_rows(const product *job, int rows) {
#define TILE(n) multiply_tile(job, rows, n)
    BM_WITH_CONSTANT(bm_divide_up(job->columns, LANES), VECTORS, TILE);
}

BM_NOINLINE void multiply(const product *job, int rows) {
#define WITH_ROWS(n) multiply_rows(job, n)
    BM_WITH_CONSTANT(rows, ROWS, WITH_ROWS);
}

// Rows `first` and on, turned by their positions' angles if there are any. Element i pairs with i + head_size / 2.
static bm_float_rows turn(const bm_attention_job *job, const staged *at, bm_float_rows x, int64_t first, int rows) {
    x.first += first * x.pitch;
    if (!job->rotary) return x;
    const int64_t half = job->head_size / 2;
    const vf zero = {0};
    for (int row = 0; row < rows; row++) {
        const float *from = x.first + row * x.pitch, *angles = job->rotary + (first + row) * job->head_size;
        float *to = at->turned + row * at->head_pitch;
        for (int64_t i = 0; i < half; i += LANES) {
            const vf a = vf_load_or(from, i, half, zero), b = vf_load_or(from + half, i, half, zero);
            const vf cos = vf_load_or(angles, i, half, zero), sin = vf_load_or(angles + half, i, half, zero);
            vf_store_within(to, i, half, a * cos - b * sin);
            vf_store_within(to + half, i, half, b * cos + a * sin);
        }
    }
    return (bm_float_rows){at->turned, at->head_pitch};
}

// The keys that fill up the last vector are zeros.
static void stage_keys(const bm_attention_job *job, const staged *at) {
    for (int64_t key = 0; key < bm_round_up(job->keys, SUMS); key += 4) {
        const int rows = bm_clamp(job->keys - key, 0, 4);
        const bm_float_rows from = turn(job, at, job->k, rows ? key : 0, rows);
        transpose_four(from, rows, job->head_size, at->keys + key / WIDTH * at->head_pitch * WIDTH + key % WIDTH);
    }
}

// In place, the values' rows would fall into a few sets of the cache.
static void stage_values(const bm_attention_job *job, const staged *at) {
    for (int64_t key = 0; key < job->keys; key++)
        for (int64_t i = 0; i < job->value_size; i += LANES)
            vf_store(at->values + key * at->value_pitch + i,
                     vf_load_or(job->v.first + key * job->v.pitch, i, job->value_size, (vf){0}));
}

// Adds the bias to the scores of keys [first, end), hides those that the query does not see, and gives the highest.
BM_INLINE vf mask_scores(const bm_attention_job *job, int64_t query, float *scores, int64_t first, int64_t end) {
    const int64_t seen_first = query - job->look_back, seen_end = bm_min(end, query + job->look_ahead + 1);
    const float *bias = job->bias.first ? job->bias.first + query * job->bias.pitch : NULL;
    vf highest = vf_splat(-INFINITY);
    for (int64_t key = first; key < bm_round_up(end, SUMS); key += LANES) {
        vf score = vf_load(scores + key);
        if (bias) score += vf_load_or(bias, key, job->keys, (vf){0});
        if (key < seen_first || key + LANES > seen_end) {
            const vi keys = vi_lane_numbers() + (int32_t)key;
            const vi seen = (keys >= (int32_t)bm_max(seen_first, 0)) & (keys < (int32_t)bm_max(seen_end, 0));
            score = vf_select(seen, score, vf_splat(-INFINITY));
        }
        vf_store(scores + key, score);
        highest = vf_max(score, highest);
    }
    return vf_highest(highest);
}

// Replaces the scores by exp(score - highest), and gives their total. Weights below 2^-64 cannot change a float32 sum
// that holds a 1. They become zeros, since their products could be denormal, which is slow.
BM_INLINE float weigh_scores(float *scores, int64_t first, int64_t end, vf highest) {
    vf sums[SUMS / LANES] = {0};
    for (int64_t key = first; key < end; key += SUMS)
        BM_UNROLLED (i, SUMS / LANES) {
            const vf power = (vf_load(scores + key + i * LANES) - highest) * 0x1.715476p0f; // log2(e)
            const vf weight = (vf)((vi)vf_exp2(vf_max(vf_splat(-100), power)) & ~(power < -64.0f));
            vf_store(scores + key + i * LANES, weight);
            sums[i] += weight;
        }
    return vf_fold_sums(sums, SUMS)[0];
}

// A head's rows are short and far apart, so the hardware does not fetch them ahead.
BM_INLINE void prefetch_next_head(const bm_attention_job *job, int64_t row) {
    if (!job->next_head || row >= job->keys) return;
    for (int64_t i = job->next_head; i < job->next_head + job->head_size; i += BM_CACHE_LINE / sizeof(float)) {
        __builtin_prefetch(job->q.first + row * job->q.pitch + i, 0, 2);
        __builtin_prefetch(job->k.first + row * job->k.pitch + i, 0, 2);
        __builtin_prefetch(job->v.first + row * job->v.pitch + i, 0, 2);
    }
}

// How many keys come before those that the bias hides from all of these queries, as padding or a causal mask does.
// Those would get a weight of exactly zero, unless a query has no other key.
static int64_t keys_before_hidden(const bm_attention_job *job, int64_t query, int rows) {
    const vf hidden = vf_splat(-1e30f);
    int64_t most = 0;
    for (int row = 0; row < (job->bias.pitch ? rows : 1); row++) {
        const float *bias = job->bias.first + (query + row) * job->bias.pitch;
        int64_t key = bm_round_up(job->keys, LANES);
        uint32_t seen = 0;
        while (!seen && (key -= LANES) >= 0)
            seen = vi_test(~(vf_load_or(bias, key, job->keys, hidden) <= hidden), vi_splat(-1));
        most = bm_max(most, seen ? key + 32 - __builtin_clz(seen) : job->keys);
    }
    return most;
}

static void attend_queries(const bm_attention_job *job, const staged *at, int64_t query, int rows) {
    const int64_t first_key = bm_clamp(query - job->look_back, 0, job->keys);
    const bool may_hide = job->bias.first && job->bias.pitch >= 0;
    const int64_t keys = may_hide ? keys_before_hidden(job, query, rows) : job->keys;
    const int64_t end_key = bm_clamp(query + rows + job->look_ahead, first_key, keys);
    const int64_t first = first_key / SUMS * SUMS, end = bm_round_up(end_key, SUMS);
    float factors[ROWS];
    BM_UNROLLED (row, ROWS) factors[row] = job->scale;

    product scores = {.a = turn(job, at, job->q, query, rows), .depth = job->head_size, .factors = factors};
    scores.output_pitch = at->score_pitch;
    for (int64_t key = first; key < end_key; key += scores.columns) {
        scores.b = (bm_float_rows){at->keys + key / WIDTH * at->head_pitch * WIDTH + key % WIDTH, WIDTH};
        scores.output = at->scores + key;
        scores.columns = bm_min(WIDTH - key % WIDTH, bm_round_up(end_key - key, LANES));
        multiply(&scores, rows);
    }

    vf highest[ROWS];
    for (int row = 0; row < rows; row++)
        highest[row] = mask_scores(job, query + row, at->scores + row * at->score_pitch, first, end_key);
    for (int row = 0; row < rows; row++) {
        prefetch_next_head(job, query + row);
        factors[row] = 1 / weigh_scores(at->scores + row * at->score_pitch, first, end, highest[row]);
    }

    product sums = {.a = {at->scores + first_key, at->score_pitch}, .depth = end_key - first_key, .factors = factors};
    sums.output_pitch = job->output_pitch;
    for (int64_t column = 0; column < job->value_size; column += WIDTH) {
        sums.b = (bm_float_rows){at->values + first_key * at->value_pitch + column, at->value_pitch};
        sums.output = job->output + query * job->output_pitch + column;
        sums.columns = bm_min(WIDTH, job->value_size - column);
        multiply(&sums, rows);
    }
    for (int row = 0; job->zero_for_nan && row < rows; row++)
        if (!isfinite(factors[row])) memset(job->output + (query + row) * job->output_pitch, 0, 4 * job->value_size);
}

static void attend(const bm_attention_job *job) {
    const int64_t padded_keys = bm_round_up(job->keys, BM_ATTENTION_PADDING);
    staged at = {.keys = job->scratch,
                 .head_pitch = bm_round_up(job->head_size, LANES),
                 .value_pitch = bm_round_up(job->value_size, LANES),
                 .score_pitch = padded_keys + SUMS};
    at.values = at.keys + padded_keys * at.head_pitch;
    at.scores = at.values + job->keys * at.value_pitch;
    at.turned = at.scores + ROWS * at.score_pitch;
    stage_keys(job, &at);
    stage_values(job, &at);
    for (int64_t query = 0, rows; query < job->queries; query += rows) {
        rows = next_tile_rows(job->queries - query);
        attend_queries(job, &at, query, rows);
    }
}

const bm_attention_kernels BM_FOR_THIS_ISA(bm_attention) = {attend};
