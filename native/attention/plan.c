// A task is one head of one sequence, or where those are too few for the threads, a part of its queries. Many
// threads first pack each head's keys and values once, and share them as bands (runtime/threads/bands.h).
#include "attention/attention.h"
#include "base/offsets.h"
#include "base/operator.h"
#include "conv/float/layout.h"
#include "runtime/threads/bands.h"
#include "runtime/threads/thread_pool.h"

#include <inttypes.h>
#include <string.h>

enum {
    LEAST_PART_QUERIES = 48, // fewer would not repay packing the keys on another thread
    LEAST_INT16_KEYS = 64,   // with fewer, rounding costs more than it saves
};

typedef struct {

    bm_attention_options options;
    bm_isa isa;
    bm_matrix key_matrix, short_key_matrix; // the second is for sequences of few keys
    int64_t longest;                        // the most tokens that one sequence can have
    int64_t sequences, score_pitch;
    int64_t tasks, small_tasks; // about how many are wanted: the second if the keys are shared
    int64_t keys_at, values_at, converted_at, scores_at, turned_at, states_at, spread_at, by_distance_at, key_terms_at;
    int64_t joined_at, worker_bytes;
    int threads;
} attention_plan;

typedef struct {
    const attention_plan *plan;
    const float *q, *k, *v, *bias, *rotary, *prefix;
    const int64_t *offsets, *shared; // checked, and in the scratch, where the caller cannot change them
    float *y;
    uint8_t *scratch;
    int64_t parts; // of the longest sequence's heads. A shorter one leaves some of its tasks empty
    bool shares_keys, is_packing;
} attention_call;

// One head's keys and values side by side: the prefix's, and then the sequence's own.
typedef struct {
    const float *own_keys; // where those came from, or NULL
    _Alignas(BM_CACHE_LINE) float rows[];
} joined_rows;

// Makes the job that of the whole sequence, with no queries for its first `shared` tokens.
static void join_prefix(const attention_call *call, bm_attention_job *job, int64_t head, int64_t shared,
                        joined_rows *joined) {
    const bm_attention_options *options = job->options;
    const int64_t pitch = options->head_size + options->value_size;
    if (joined->own_keys != job->k.first) {
        joined->own_keys = job->k.first, job->scratch.block->keys = NULL;
        const float *keys = call->prefix + (bm_matrix_start(&options->k, head) - options->k.offset);
        const float *values = call->prefix + (bm_matrix_start(&options->v, head) - options->k.offset);
        for (int64_t row = -shared; row < job->keys; row++) {
            const int64_t at = (shared + row) * options->prefix_width;
            float *to = joined->rows + (shared + row) * pitch;
            memcpy(to, row < 0 ? keys + at : job->k.first + row * job->k.pitch, 4 * options->head_size);
            memcpy(to + options->head_size, row < 0 ? values + at : job->v.first + row * job->v.pitch,
                   4 * options->value_size);
        }
    }
    job->k = (bm_float_rows){joined->rows, pitch}, job->v = (bm_float_rows){joined->rows + options->head_size, pitch};
    job->q.first -= shared * job->q.pitch, job->output -= shared * options->y.row_stride;
    job->first_query += shared, job->end_query += shared, job->keys += shared, job->next_head = 0;
}

// Writes one head's bias for every distance within `length` tokens, and returns the place of distance 0.
static const float *spread_bias(const float *table, int64_t radius, int64_t length, float *spread) {
    for (int64_t distance = 1 - length; distance < length; distance++)
        spread[length + distance] = table[radius + bm_clamp(distance, -radius, radius)];
    return spread + length;
}

static bm_position_terms position_terms(const attention_plan *plan, int64_t head, uint8_t *scratch) {
    const bm_float_layout *packed = plan->options.position_vectors;
    const bm_columns all = bm_columns_of_group(packed, 0);
    const int64_t table = all.count / (2 * plan->options.count), first = 2 * head * table;
    return (bm_position_terms){&packed->matrix,
                               bm_kernel_of(&packed->matrix),
                               bm_some_columns(all, first, first + table),
                               bm_some_columns(all, first + table, first + 2 * table),
                               (float *)(scratch + plan->by_distance_at),
                               (float *)(scratch + plan->key_terms_at)};
}

// A sequence's share of the tasks follows its length.
static int64_t parts_of_head(const attention_plan *plan, int64_t queries, bool shares_keys) {
    const bm_attention_options *options = &plan->options;
    const int64_t least = shares_keys && !options->position_vectors ? BM_QUERY_GROUP : LEAST_PART_QUERIES;
    const int64_t tasks = shares_keys ? plan->small_tasks : plan->tasks;
    return bm_max(1, bm_min(queries / least, bm_divide_up(tasks * queries, options->count * options->queries)));
}

static void run_task(const void *context, int64_t task, int worker) {
    const attention_call *call = context;
    const attention_plan *plan = call->plan;
    const bm_attention_options *options = &plan->options;
    const int64_t part = task % call->parts, number = task / call->parts;
    const int64_t head = number % options->count, sequence = number / options->count;
    const int64_t start = call->offsets ? call->offsets[sequence] : 0;
    const int64_t queries = call->offsets ? call->offsets[sequence + 1] - start : options->queries;
    const int64_t parts = call->parts > 1 ? parts_of_head(plan, queries, call->shares_keys) : 1;
    if (part >= parts) return;
    const int64_t keys = call->offsets ? queries : options->keys;
    const bm_matrix *key_matrix = keys < LEAST_INT16_KEYS ? &plan->short_key_matrix : &plan->key_matrix;
    const int64_t groups = bm_divide_up(queries, BM_QUERY_GROUP);
    uint8_t *scratch = call->scratch + worker * plan->worker_bytes;
    uint8_t *packed = call->shares_keys ? call->scratch + number * plan->worker_bytes : scratch;
    bm_attention_job job = {
        .options = options,
        .key_matrix = key_matrix,
        .product = bm_kernel_of(key_matrix),
        .q = bm_matrix_rows(call->q, &options->q, head, start),
        .k = bm_matrix_rows(call->k, &options->k, head, start),
        .v = bm_matrix_rows(call->v, &options->v, head, start),
        .rotary = call->rotary,
        .first_query = bm_part_start(groups, parts, part) * BM_QUERY_GROUP,
        .end_query = bm_min(queries, bm_part_start(groups, parts, part + 1) * BM_QUERY_GROUP),
        .keys = keys,
        .output = call->y + bm_matrix_start(&options->y, head) + start * options->y.row_stride,
        .scratch = {(bm_key_block *)packed, packed + plan->keys_at, packed + plan->values_at,
                    scratch + plan->converted_at, (float *)(scratch + plan->scores_at),
                    (float *)(scratch + plan->turned_at), (bm_query_state *)(scratch + plan->states_at),
                    plan->score_pitch},
    };
    if (job.first_query >= job.end_query) return;
    for (int64_t query = job.first_query; !job.keys && query < job.end_query; query++)
        memset(job.output + query * options->y.row_stride, 0, 4 * options->value_size);
    if (!call->shares_keys && head + 1 < options->count && job.keys <= BM_KEY_BLOCK &&
        bm_matrix_rows(call->k, &options->k, head + 1, start).first - job.k.first == options->head_size)
        job.next_head = options->head_size;
    if (call->shared && call->shared[sequence])
        join_prefix(call, &job, head, call->shared[sequence], (joined_rows *)(scratch + plan->joined_at));
    if (call->bias) job.bias = bm_matrix_rows(call->bias, &options->bias, head, 0);
    if (options->bias_kind == BM_BIAS_BY_DISTANCE)
        job.bias = (bm_float_rows){spread_bias(job.bias.first, options->bias_radius, bm_max(queries, job.keys),
                                               (float *)(scratch + plan->spread_at)),
                                   -1};
    bm_position_terms positions;
    if (options->position_vectors) positions = position_terms(plan, head, scratch), job.positions = &positions;
    const bm_attention_kernels *kernels = BM_PICK_KERNELS(bm_attention, plan->isa);
    (call->is_packing ? kernels->pack : kernels->attend)(&job);
}

static void run_heads(attention_call call) {
    const attention_plan *plan = call.plan;
    const int64_t heads = plan->sequences * plan->options.count;
    int64_t queries = call.offsets ? 0 : plan->options.queries;
    call.shares_keys = bm_shares_bands(plan->threads, heads);
    for (int64_t i = 0; call.offsets && i < plan->sequences; i++) {
        queries = bm_max(queries, call.offsets[i + 1] - call.offsets[i]);
        if (call.shared && call.shared[i]) call.shares_keys = false;
    }
    const int64_t keys = call.offsets ? queries : plan->options.keys;
    if (!keys || keys > BM_KEY_BLOCK || parts_of_head(plan, queries, true) == 1) call.shares_keys = false;
    call.parts = 1, call.is_packing = true;
    if (call.shares_keys) bm_parallel_for(heads, plan->threads, run_task, &call);
    call.parts = parts_of_head(plan, queries, call.shares_keys), call.is_packing = false;
    bm_parallel_for(heads * call.parts, plan->threads, run_task, &call);
}

// Copies them to `offsets`, with any rows of the prefix for each sequence after them.
static bm_status copy_offsets(const attention_plan *plan, int64_t *offsets, const int64_t *given,
                              const int64_t *shared) {
    if (bm_copy_offsets(offsets, given, plan->sequences, plan->options.queries, "tokens")) return BM_INVALID;
    for (int64_t i = 0; i < plan->sequences; i++) {
        int64_t *before = offsets + plan->sequences + 1 + i, tokens = offsets[i + 1] - offsets[i];
        if (shared && !bm_read_offset(shared + i, 0, plan->options.prefix_rows, before))
            return bm_fail(BM_INVALID, "sequence %" PRId64 " shares %" PRId64 " tokens; the prefix has %" PRId64, i,
                           *before, plan->options.prefix_rows);
        if (shared) tokens += *before;
        if (tokens > plan->longest)
            return bm_fail(BM_INVALID, "sequence %" PRId64 " has %" PRId64 " tokens; attention takes at most %" PRId64,
                           i, tokens, plan->longest);
    }
    return BM_OK;
}

static bm_status run(const void *fields, const bm_op_task *task) {
    const attention_plan *plan = fields;
    const void *const *inputs = task->inputs;
    const bm_attention_options *options = &plan->options;
    attention_call call = {plan, inputs[0], inputs[1], inputs[2], .y = task->output, .scratch = task->scratch};
    inputs += 3;
    if (options->bias_kind) call.bias = *inputs++;
    const int64_t *given = options->has_offsets ? *inputs++ : NULL;
    if (options->rotary_positions) call.rotary = *inputs++;
    if (options->has_offsets) {
        int64_t *offsets = (int64_t *)(call.scratch + plan->threads * plan->worker_bytes);
        if (copy_offsets(plan, offsets, given, options->has_prefix ? inputs[1] : NULL)) return BM_INVALID;
        call.offsets = offsets;
        if (options->has_prefix) call.prefix = inputs[0], call.shared = offsets + plan->sequences + 1;
    }
    if (!plan->tasks) return BM_OK;
    for (int worker = 0; worker < plan->threads; worker++) {
        uint8_t *own = call.scratch + worker * plan->worker_bytes;
        ((bm_key_block *)own)->keys = ((joined_rows *)(own + plan->joined_at))->own_keys = NULL;
    }
    run_heads(call);
    return BM_OK;
}

// Returns where the bytes start in a worker's scratch.
static int64_t reserve(attention_plan *plan, int64_t bytes) {
    const int64_t start = plan->worker_bytes;
    plan->worker_bytes += bm_round_up(bytes, BM_CACHE_LINE);
    return start;
}

static int64_t value_bytes(const attention_plan *plan, const bm_matrix *key_matrix, int64_t keys) {
    const bm_matrix values = bm_with_depth(*key_matrix, bm_kernel_of(key_matrix), keys);
    return bm_packed_bytes(&values, plan->options.value_size);
}

static void lay_out_scratch(attention_plan *plan, int64_t keys) {
    const bm_attention_options *options = &plan->options;
    const int64_t block = bm_min(keys, BM_KEY_BLOCK), few = bm_min(keys, LEAST_INT16_KEYS);
    const bm_matrix *usual = &plan->key_matrix, *for_few = &plan->short_key_matrix;
    const bm_matrix deepest = bm_with_depth(*usual, bm_kernel_of(usual), bm_max(block, options->head_size));
    plan->score_pitch = bm_round_up(block, BM_WIDEST_TILE) + 16; // so that rows start in different sets of the cache
    reserve(plan, sizeof(bm_key_block));
    plan->keys_at = reserve(plan, bm_max(bm_packed_bytes(usual, block), bm_packed_bytes(for_few, few)));
    plan->values_at = reserve(plan, bm_max(value_bytes(plan, usual, block), value_bytes(plan, for_few, few)));
    const bm_float_layout *positions = options->position_vectors;
    plan->converted_at =
        reserve(plan, BM_QUERY_GROUP * bm_max(deepest.row_bytes, positions ? positions->matrix.row_bytes : 0));
    plan->scores_at = reserve(plan, 4 * BM_QUERY_GROUP * plan->score_pitch);
    plan->turned_at =
        reserve(plan, options->rotary_positions ? 4 * bm_max(block, BM_QUERY_GROUP) * options->head_size : 0);
    plan->states_at = reserve(plan, plan->longest * sizeof(bm_query_state));
    plan->spread_at = reserve(plan, options->bias_kind == BM_BIAS_BY_DISTANCE ? 8 * bm_max(plan->longest, keys) : 0);
    const int64_t joined = options->prefix_rows ? plan->longest * (options->head_size + options->value_size) : 0;
    plan->joined_at = reserve(plan, sizeof(joined_rows) + 4 * joined);
    if (!positions) return;
    plan->by_distance_at = reserve(plan, 4 * BM_QUERY_GROUP * BM_DISTANCE_PITCH);
    plan->key_terms_at = reserve(plan, 4 * bm_min(plan->longest, BM_QUERY_SPAN) * plan->score_pitch);
}

// The most tokens that the tables let a sequence have.
static int64_t most_positions(const bm_attention_options *options) {
    return bm_min(options->rotary_positions ? options->rotary_positions : INT64_MAX,
                  options->position_vectors ? options->position_radius + 1 : INT64_MAX);
}

static bm_status check(const bm_attention_options *options) {
    const int64_t longer = bm_max(options->queries, options->keys);
    if (options->format != BM_WEIGHTS_FLOAT32 && options->format != BM_WEIGHTS_INT16)
        return bm_fail(BM_INVALID, "attention has no format %d", options->format);
    if ((unsigned)options->bias_kind > BM_BIAS_BY_DISTANCE)
        return bm_fail(BM_INVALID, "attention has no kind of bias %d", options->bias_kind);
    if (options->has_offsets && (options->queries != options->keys || options->bias_kind == BM_BIAS_MATRIX))
        return bm_fail(BM_INVALID,
                       "attention with offsets needs a key for each query, and takes no matrix as its bias");
    if (options->has_prefix && (!options->has_offsets || options->position_vectors))
        return bm_fail(BM_INVALID, "attention with a prefix needs offsets, and takes no position vectors");
    if (options->keys + options->prefix_rows > BM_MAX_KEYS)
        return bm_fail(BM_INVALID, "attention takes at most %d keys", BM_MAX_KEYS);
    if (!options->has_offsets && longer > most_positions(options))
        return bm_fail(BM_INVALID, "there are %" PRId64 " tokens; attention takes at most %" PRId64, longer,
                       most_positions(options));
    return BM_OK;
}

static bm_matrix key_matrix_of(bm_weight_format format, int64_t head_size, bm_isa isa) {
    bm_matrix matrix = {.arithmetic.format = format, .groups = 1, .depth = head_size, .columns = BM_KEY_BLOCK};
    bm_choose_kernel(&matrix, isa);
    return matrix;
}

BM_PLANNER(bm_attention_plan, bm_attention_options) {
    if (check(options)) return BM_INVALID;
    attention_plan *plan = &(attention_plan){*options, .isa = isa};
    plan->options.look_back = bm_clamp(options->look_back, -options->keys, options->queries + options->prefix_rows);
    plan->options.look_ahead = bm_clamp(options->look_ahead, -options->queries, options->keys);
    plan->sequences = options->has_offsets ? options->sequences : 1;
    plan->longest = bm_min(options->queries + options->prefix_rows, most_positions(options));
    // A causal prefix must get the same bits whatever follows it, so there the length chooses nothing.
    const bm_weight_format format = options->value_size > BM_MOST_SCALED_COLUMNS ? BM_WEIGHTS_FLOAT32 : options->format;
    plan->key_matrix = key_matrix_of(format, options->head_size, isa);
    plan->short_key_matrix =
        key_matrix_of(options->look_ahead > 0 ? BM_WEIGHTS_FLOAT32 : format, options->head_size, isa);

    // With offsets the lengths are data. The threads are for sequences of equal length, and the work is the worst
    // case's.
    const int64_t most_keys = options->has_offsets ? plan->longest : options->keys;
    const int64_t window = bm_max(0, plan->options.look_back + plan->options.look_ahead + 1);
    const int64_t usual_queries = options->queries / bm_max(plan->sequences, 1);
    const int64_t depth = (options->position_vectors ? 3 : 1) * options->head_size + options->value_size;
    const double work_per_key = (double)options->count * options->queries * depth;
    bm_operator op = {.start = run, .work = work_per_key * bm_min(window, most_keys)};
    const int64_t usual_keys = options->has_offsets ? usual_queries + options->prefix_rows : most_keys;
    const double cycles = work_per_key * (16 + bm_min(window, usual_keys)) / 12;
    plan->threads = bm_threads_for(cycles);
    if (options->count && options->queries && options->value_size) { // or the other sizes have no bound
        plan->tasks = bm_tasks_for(plan->threads), plan->small_tasks = bm_small_tasks_for(plan->threads, cycles);
        lay_out_scratch(plan, most_keys);
    }
    op.scratch_bytes = plan->threads * plan->worker_bytes + 8 * ((1 + options->has_prefix) * plan->sequences + 1);
    return bm_plan_operator(&op, plan, sizeof *plan, created);
}
