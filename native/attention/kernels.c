// Some queries of one head of one sequence, block by block. attention.h has the scheme.
#include "attention/attention.h"
#include "attention/softmax.h"
#include "gemm/transpose.h"

// A group of queries, against keys [first, end) of the block that starts at key `block`.
typedef struct {
    int64_t query;
    int rows;
    int64_t block, first, end;
    bool is_first_block;  // that these queries see
    bm_gemm_job *product; // reused, since making one takes a tenth as long as a short group's product
} group;

// Rows `first` and on, turned by their positions' angles if there are any. Element i pairs with i + head_size / 2.
static bm_float_rows turn(const bm_attention_job *job, bm_float_rows x, int64_t first, int64_t rows) {
    x.first += first * x.pitch;
    if (!job->rotary) return x;
    const int64_t size = job->options->head_size, half = size / 2;
    const vf zero = {0};
    for (int64_t row = 0; row < rows; row++) {
        const float *from = x.first + row * x.pitch, *angles = job->rotary + (first + row) * size;
        float *to = job->scratch.turned + row * size;
        for (int64_t i = 0; i < half; i += LANES) {
            const vf a = vf_load_or(from, i, half, zero), b = vf_load_or(from + half, i, half, zero);
            const vf cos = vf_load_or(angles, i, half, zero), sin = vf_load_or(angles + half, i, half, zero);
            vf_store_within(to, i, half, a * cos - b * sin);
            vf_store_within(to + half, i, half, b * cos + a * sin);
        }
    }
    return (bm_float_rows){job->scratch.turned, size};
}

static void pack_block(const bm_attention_job *job, int64_t first, int64_t count) {
    bm_key_block *block = job->scratch.block;
    const float *keys = job->k.first + first * job->k.pitch, *values = job->v.first + first * job->v.pitch;
    if (block->keys == keys && block->values == values && block->first == first && block->count == count) return;
    block->keys = keys, block->values = values, block->first = first, block->count = count, block->largest_key = -1;

    const bm_gemm_kernel *product = job->product;
    const bm_float_rows turned = turn(job, job->k, first, count);
    bm_matrix *matrix = &block->value_matrix; // it describes the keys until they are packed
    *matrix = *job->key_matrix;
    product->pack(matrix, &(bm_weights){.values = (void *)turned.first, turned.pitch, 1}, count, job->scratch.keys);
    // The padding of the last vector is scored too, so that every store is whole.
    block->key_columns = bm_packed_columns(matrix, job->scratch.keys, bm_round_up(count, matrix->column_unit));
    matrix->depth = count, product->lay_out(matrix);
    block->value_columns = bm_packed_columns(matrix, job->scratch.values, job->options->value_size);
    const bm_weights by_key = {.values = (void *)values, 1, job->v.pitch};
    if (product->pack_by_rows) {
        memset(block->value_scales + (count - 1) / SUMS * SUMS, 0, 4 * SUMS);
        product->pack_by_rows(matrix, &by_key, job->options->value_size, job->scratch.values, block->value_scales);
    } else {
        product->pack(matrix, &by_key, job->options->value_size, job->scratch.values);
    }
}

// Multiplies x by columns [first, end) of those that the group's product holds. Its fields are set one by one: GCC
// would copy a struct that it has just written in wider pieces, and the CPU then waits for those writes.
BM_INLINE void multiply(const bm_attention_job *job, const group *at, const bm_gemm_kernel *kernel,
                        const bm_matrix *matrix, bm_float_rows x, int64_t first, int64_t end, float *to, int64_t pitch,
                        bool adds) {
    bm_gemm_job *product = at->product;
    bm_rows *rows = &product->rows;
    product->matrix = matrix;
    rows->first = (const uint8_t *)x.first, rows->pitch = 4 * x.pitch;
    rows->count = at->rows, rows->length = matrix->depth;
    bm_keep_columns(&product->columns, first, end);
    product->outputs.addend = product->outputs.first = to, product->outputs.pitch = pitch;
    product->outputs.epilogue.addend = adds ? BM_BIAS_THEN_ADDEND : BM_NO_ADDEND;
    if (kernel->convert) {
        kernel->convert(&(bm_conversion){matrix, bm_rows_of(x.first, at->rows, 4 * x.pitch, matrix->depth),
                                         job->scratch.converted, .pitch = matrix->row_bytes});
        rows->first = job->scratch.converted, rows->pitch = matrix->row_bytes;
    }
    kernel->multiply(product);
}

// ---- Keys that a bias hides, as padding or a causal mask does

// As integers, magnitudes keep their order, and NaN is above them all.
static float largest_magnitude(bm_float_rows x, int64_t rows, int64_t size) {
    vi largest = {0};
    for (int64_t row = 0; row < rows; row++)
        for (int64_t i = 0; i < size; i += LANES) {
            const vi bits = (vi)vf_magnitude(vf_load_or(x.first + row * x.pitch, i, size, (vf){0}));
            largest = vi_select(bits > largest, bits, largest);
        }
    return vi_test(largest >= (vi)vf_splat(INFINITY), vi_splat(-1)) ? INFINITY : vf_highest((vf)largest)[0];
}

static float largest_key(const bm_attention_job *job) {
    bm_key_block *block = job->scratch.block;
    if (block->largest_key < 0)
        block->largest_key =
            largest_magnitude((bm_float_rows){block->keys, job->k.pitch}, block->count, job->options->head_size);
    return block->largest_key;
}

BM_INLINE vf filled(const bm_attention_options *options, vf bias) {
    return options->has_fill ? vf_select(bias == INFINITY, vf_splat(options->fill), bias) : bias;
}

// Where the keys end that can have any weight. No scaled product passes `reach`, so a key whose bias is far enough
// below that of the block's first key, or below the highest score so far, would get a weight of exactly zero.
static int64_t end_of_weighty_keys(const bm_attention_job *job, const group *at) {
    const bm_attention_options *options = job->options;
    float reach = -1;
    int64_t most = 0;
    const int rows = job->bias.pitch || !at->is_first_block ? at->rows : 1;
    for (int64_t query = at->query; query < at->query + rows; query++) {
        const float *bias = job->bias.first + query * job->bias.pitch + at->block;
        const float first = filled(options, vf_splat(bias[0]))[0],
                    last = filled(options, vf_splat(bias[bm_max(at->end - SUMS, 0)]))[0];
        const float so_far = at->is_first_block ? -INFINITY : job->scratch.states[query].highest;
        const float best = first > so_far ? first : so_far;
        if (!(last < best - 64)) return at->end; // skipping under SUMS keys would not repay the search
        if (reach < 0) {
            const bm_float_rows queries = {job->q.first + at->query * job->q.pitch, job->q.pitch};
            reach = fabsf(options->scale) * options->head_size *
                    largest_magnitude(queries, at->rows, options->head_size) * largest_key(job);
        }
        const vf hidden = vf_splat(best - 2.1f * reach - 64);
        int64_t key = bm_round_up(at->end, LANES);
        uint32_t seen = 0;
        while (!seen && (key -= LANES) >= most / LANES * LANES) {
            const vi exists = vi_lane_numbers() < (int32_t)(at->end - key);
            seen = vi_test(~(filled(options, vf_load_or(bias, key, at->end, hidden)) < hidden), exists);
        }
        if (seen) most = bm_max(most, key + 32 - __builtin_clz(seen));
    }
    return most;
}

// ---- DeBERTa's terms for positions
//
// A group of tokens is multiplied only by the distances that it reaches. Each token's products start one column before
// those of the token above it, so with a pitch that is one less they line up as a matrix, and nothing is gathered.

// Element [i][j] is the product of the group's row i of x with the vector for the token at `other + j`.
static bm_float_rows score_distances(const bm_attention_job *job, const group *at, const bm_columns *table,
                                     bm_float_rows x, int64_t other, int64_t others) {
    const bm_position_terms *terms = job->positions;
    const int64_t column = job->options->position_radius + other - at->query, width = terms->product->width;
    const int64_t start = (column - at->rows + 1) & -width, end = (column + others + width - 1) & -width;
    x.first += at->query * x.pitch;
    at->product->columns = *table;
    multiply(job, at, terms->product, terms->matrix, x, start, end, terms->by_distance, BM_DISTANCE_PITCH, false);
    return (bm_float_rows){terms->by_distance + column - start, BM_DISTANCE_PITCH - 1};
}

// The keys' terms come out with a row for each key. They are transposed for a whole span of queries, which starts with
// this group, since a group of keys reaches BM_QUERY_GROUP - 1 more columns than it has queries.
static void find_key_terms(const bm_attention_job *job, const group *at) {
    const int64_t keys = bm_min(BM_KEY_BLOCK, job->keys - at->block),
                  queries = bm_min(BM_QUERY_SPAN, job->end_query - at->query);
    for (int64_t key = 0; key < keys; key += BM_QUERY_GROUP) {
        const int rows = bm_min(BM_QUERY_GROUP, keys - key);
        const group of_keys = {at->block + key, rows, .product = at->product};
        const bm_float_rows terms =
            score_distances(job, &of_keys, &job->positions->for_keys, job->k, at->query, queries);
        for (int row = 0; row < rows; row += 4)
            transpose_four((const uint8_t *)(terms.first + row * terms.pitch), 4 * terms.pitch, bm_min(4, rows - row),
                           queries, (uint8_t *)(job->positions->key_terms + key + row), 4 * job->scratch.score_pitch);
    }
}

// Adds both terms to a group's scores. Past the last key it adds whatever lies there, and the softmax hides that.
static void add_position_terms(const bm_attention_job *job, const group *at) {
    const bm_float_rows own =
        score_distances(job, at, &job->positions->for_queries, job->q, at->block + at->first, at->end - at->first);
    const int64_t pitch = job->scratch.score_pitch, count = at->end - at->first;
    const float *of_keys =
        job->positions->key_terms + (at->query - job->first_query) % BM_QUERY_SPAN * pitch + at->first;
    float *scores = job->scratch.scores + at->first;
    for (int row = 0; row < at->rows; row++, scores += pitch, of_keys += pitch)
        for (int64_t key = 0; key < count; key += LANES)
            vf_store(scores + key,
                     vf_load(scores + key) + (vf_load(own.first + row * own.pitch + key) + vf_load(of_keys + key)));
}

// ---- One group against one block

// A head's rows are short and far apart, so the hardware does not fetch them ahead.
BM_INLINE void prefetch_next_head(const bm_attention_job *job, int64_t row) {
    if (!job->next_head || row >= job->keys) return;
    for (int64_t i = job->next_head; i < job->next_head + job->options->head_size; i += BM_CACHE_LINE / sizeof(float)) {
        __builtin_prefetch(job->q.first + row * job->q.pitch + i, 0, 2);
        __builtin_prefetch(job->k.first + row * job->k.pitch + i, 0, 2);
        __builtin_prefetch(job->v.first + row * job->v.pitch + i, 0, 2);
    }
}

BM_INLINE void scale_output(const bm_attention_job *job, int64_t query, float factor) {
    float *y = job->output + query * job->options->y.row_stride;
    const int64_t size = job->options->value_size;
    int64_t i = 0;
    for (; i + LANES <= size; i += LANES) vf_store(y + i, vf_load(y + i) * factor);
    if (i < size) vf_store_lanes(y + i, vf_load_lanes(y + i, size - i) * factor, size - i);
}

static void find_weights(const bm_attention_job *job, const group *at) {
    const bm_attention_options *options = job->options;
    const bm_attention_scratch *scratch = &job->scratch;
    const int64_t end = bm_round_up(at->end, SUMS);
    float highest[BM_QUERY_GROUP];
    for (int row = 0; row < at->rows; row++) {
        const int64_t query = at->query + row;
        const score_row scores = {
            .scores = scratch->scores + row * scratch->score_pitch,
            .bias = job->bias.first ? job->bias.first + query * job->bias.pitch + at->block : NULL,
            .biased = scratch->block->count,
            .seen_first = bm_clamp(query - options->look_back - at->block, 0, at->end),
            .seen_end = bm_clamp(query + options->look_ahead + 1 - at->block, 0, at->end),
            .scale = options->scale,
            .fill = options->fill,
            .has_fill = options->has_fill,
        };
        highest[row] =
            scores.bias ? mask_scores(scores, at->first, end, true) : mask_scores(scores, at->first, end, false);
    }
    for (int row = 0; row < at->rows; row++) {
        bm_query_state *state = scratch->states + at->query + row;
        if (at->is_first_block) {
            *state = (bm_query_state){highest[row], 0};
        } else if (highest[row] > state->highest) {
            const float factor = weight_of(vf_splat(state->highest - highest[row]))[0];
            scale_output(job, at->query + row, factor);
            *state = (bm_query_state){highest[row], state->total * factor};
        }
        prefetch_next_head(job, at->query + row);
        float *scores = scratch->scores + row * scratch->score_pitch;
        const float base = state->highest > -INFINITY ? state->highest : 0;
        state->total += job->product->pack_by_rows
                            ? weigh_scores(scores, at->first, end, base, scratch->block->value_scales)
                            : weigh_scores(scores, at->first, end, base, NULL);
    }
}

static void attend_block(const bm_attention_job *job, const group *at) {
    const bm_attention_scratch *scratch = &job->scratch;
    const bm_key_block *block = scratch->block;
    const int64_t width = job->product->width, first = at->first & -width;
    bm_columns *columns = &at->product->columns;
    *columns = block->key_columns;
    if (!job->product->convert && block->count <= width) // one panel of floats can be read as narrower than it is
        columns->pitch = 4 * columns->count, columns->count = bm_round_up(at->end, LANES);
    multiply(job, at, job->product, job->key_matrix, turn(job, job->q, at->query, at->rows), first,
             (at->end + width - 1) & -width, scratch->scores + first, scratch->score_pitch, false);
    if (job->positions) add_position_terms(job, at);
    find_weights(job, at);

    bm_matrix part;
    const bm_matrix *seen = &block->value_matrix;
    if (at->end - at->first < block->count)
        part = bm_with_depth(*seen, job->product, at->end - at->first), seen = &part;
    *columns = block->value_columns, columns->skipped_depth = at->first;
    const int64_t pitch = job->options->y.row_stride;
    multiply(job, at, job->product, seen, (bm_float_rows){scratch->scores + at->first, scratch->score_pitch}, 0,
             INT64_MAX, job->output + at->query * pitch, pitch, !at->is_first_block);
}

static void divide_by_totals(const bm_attention_job *job, const group *at) {
    for (int64_t query = at->query; query < at->query + at->rows; query++) {
        const float factor = 1 / job->scratch.states[query].total;
        if (job->options->zero_for_nan && !isfinite(factor))
            memset(job->output + query * job->options->y.row_stride, 0, 4 * job->options->value_size);
        else
            scale_output(job, query, factor);
    }
}

static void attend(const bm_attention_job *job) {
    const bm_attention_options *options = job->options;
    const bool may_hide = job->bias.first && job->bias.pitch >= 0 && !job->rotary && !job->positions &&
                          options->look_back >= job->end_query;
    bm_gemm_job product = {.rows = bm_rows_of(NULL, 0, 0, 0), .outputs.epilogue.addend_factor = 1, .is_cached = true};
    for (int64_t block = 0; block < job->keys; block += BM_KEY_BLOCK)
        for (int64_t query = job->first_query; query < job->end_query; query += BM_QUERY_GROUP) {
            group at = {query, bm_min(BM_QUERY_GROUP, job->end_query - query), .block = block, .product = &product};
            if (job->positions && (query - job->first_query) % BM_QUERY_SPAN == 0) find_key_terms(job, &at);
            // A group that sees no key still takes one, which is then hidden.
            const int64_t first = bm_clamp(query - options->look_back, 0, job->keys - 1);
            const int64_t end = bm_clamp(query + at.rows + options->look_ahead, first + 1, job->keys);
            if (end <= block || first >= block + BM_KEY_BLOCK) continue;
            pack_block(job, block, bm_min(BM_KEY_BLOCK, job->keys - block));
            at.is_first_block = first >= block;
            at.first = bm_max(first - block, 0) / SUMS * SUMS, at.end = bm_min(end - block, BM_KEY_BLOCK);
            if (may_hide) at.end = bm_max(end_of_weighty_keys(job, &at), at.is_first_block);
            if (at.end) attend_block(job, &at);
            if (end <= block + BM_KEY_BLOCK) divide_by_totals(job, &at);
        }
}

static void pack(const bm_attention_job *job) {
    pack_block(job, 0, job->keys);
    if (job->bias.first) largest_key(job);
}

const bm_attention_kernels BM_FOR_THIS_ISA(bm_attention) = {attend, pack};
