#include "conv/int8/dense/outliers.h"

#include "simd/simd.h"

enum { RUN_LENGTHS = 3, EVEN_MASK = 0x00ff00ff, SAMPLE_STRIDE = 11, LEAST_SAMPLES = 32 };

_Static_assert(sizeof(bm_split_input) <= BM_SPLIT_HEAD_BYTES, "the split input follows its description");

// A step's four bytes go into two 16-bit sums, whose inputs are totalled side by side in one uint32_t. Adding this
// headroom sets the top bit of a total that is past the limit: for a limit of 258 it is 32509, and 259 + 32509 is 2^15.
BM_INLINE uint32_t headroom(const bm_outlier_rule *rule) { return (INT16_MAX - rule->limit) * 0x00010001u; }
#define TOP_BITS 0x80008000u

BM_INLINE uint32_t pair_sums(uint32_t step) { return (step & EVEN_MASK) + (step >> 8 & EVEN_MASK); }
BM_INLINE vu pair_sums_of_lanes(vu steps) { return (vu)vi_pairs((vi)steps, vi_splat_u8(1)); }

BM_INLINE vu load_steps(const bm_outlier_rule *rule, const uint8_t *source, int64_t left) {
    if (__builtin_expect(left >= VECTOR_BYTES, true)) return (vu)(vi_load(source) ^ vi_splat_u8(rule->flip));
    vi places = {0};
    BM_UNROLLED (lane, LANES) places[lane] = 4 * lane;
    return (vu)((vi_load_bytes(source, left) ^ vi_splat_u8(rule->flip)) & (places < (int32_t)left));
}

// From each step's totals to those of its run of 2^doublings steps, which every lane of that run then holds.
BM_INLINE vu run_totals(vu sums, int doublings) {
    BM_UNROLLED (doubling, doublings) {
        vi partners = {0};
        BM_UNROLLED (lane, LANES) partners[lane] = (lane ^ 1 << doubling) % LANES;
        sums += (vu)vi_permute((vi)sums, partners);
    }
    return sums;
}

BM_INLINE uint32_t overflowing_lanes(const bm_outlier_rule *rule, vu sums) {
    return vi_test((vi)(sums + headroom(rule)), vi_splat(TOP_BITS));
}

// Run lengths, as powers of two. A run of two steps never repays moving its sums through memory.
static const int DOUBLINGS[RUN_LENGTHS] = {0, 2, 3};

// The cheapest length of run, judged on a sample of the input, or 0 if widening is cheaper than all.
static int choose_run(const bm_outlier_rule *rule, const uint8_t *source, int64_t bytes) {
    const int64_t stride = VECTOR_BYTES * (bytes < SAMPLE_STRIDE * LEAST_SAMPLES * VECTOR_BYTES ? 1 : SAMPLE_STRIDE);
    int64_t overflowing[RUN_LENGTHS] = {0}, steps = 0;
    for (int64_t at = 0; at < bytes; at += stride, steps += LANES) {
        const vu singles = pair_sums_of_lanes(load_steps(rule, source + at, bytes - at));
        BM_UNROLLED (i, RUN_LENGTHS)
            overflowing[i] += __builtin_popcount(overflowing_lanes(rule, run_totals(singles, DOUBLINGS[i])));
    }
    // Instructions for each step, as measured on Skylake.
    static const float RUN_COSTS[RUN_LENGTHS] = {3, 2.55f, 2.25f}, WIDENED_COST = 4.3f;
    float least = WIDENED_COST;
    int best = 0;
    for (int i = 0; i < RUN_LENGTHS; i++) {
        const int run = 1 << DOUBLINGS[i];
        if (run > LANES || rule->unit_steps % run) break;
        const float share = (float)overflowing[i] / steps;
        float cost = RUN_COSTS[i] + (run > 1 ? rule->run_cost : 0);
        // Where many runs overflow, they do so by more than one step.
        if (share) cost += rule->search_cost + rule->outlier_cost * share * (2.0f / (run + 1) + share);
        if (cost < least) least = cost, best = run;
    }
    return best;
}

typedef struct {
    const bm_outlier_rule *rule;
    int32_t *first_outlier;
    bm_outlier *outliers;
    int64_t room, count, units; // `units` counts those whose first outlier is known
} outlier_list;

BM_INLINE void set_aside(outlier_list *list, int64_t step, uint32_t bytes) {
    for (; list->units * list->rule->unit_steps <= step; list->units++) list->first_outlier[list->units] = list->count;
    list->outliers[list->count++] =
        (bm_outlier){list->units - 1, step - (list->units - 1) * list->rule->unit_steps, bytes};
}

// Takes the outliers out of the runs marked in `lanes`, which count from step `first`. False if the list is full.
BM_NOINLINE bool trim_runs(outlier_list *list, uint32_t *steps, int64_t first, uint32_t lanes, int run) {
    const uint32_t empty = headroom(list->rule);
    for (int lane; lanes; lanes ^= ((1u << run) - 1) << lane) {
        if (list->count + 2 * run > list->room) return false;
        lane = __builtin_ctz(lanes);
        uint32_t sums = empty;
        for (int64_t step = first + lane; step < first + lane + run; step++) {
            uint32_t kept = steps[step];
            if ((empty + pair_sums(kept)) & TOP_BITS) set_aside(list, step, kept & ~EVEN_MASK), kept &= EVEN_MASK;
            if ((sums + pair_sums(kept)) & TOP_BITS) set_aside(list, step, kept), kept = 0;
            sums += pair_sums(kept);
            steps[step] = kept;
        }
    }
    return true;
}

// Copies the input without its outliers.
BM_INLINE bool trim(outlier_list *list, const uint8_t *source, int64_t bytes, uint8_t *kept, int doublings) {
    const bm_outlier_rule rule = *list->rule;
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
        const vu steps = load_steps(&rule, source + at, bytes - at);
        vi_store(kept + at, (vi)steps);
        const uint32_t lanes = overflowing_lanes(&rule, run_totals(pair_sums_of_lanes(steps), doublings));
        if (__builtin_expect(lanes, 0) && !trim_runs(list, (uint32_t *)kept, at / 4, lanes, 1 << doublings))
            return false;
    }
    return true;
}

static void widen(const bm_outlier_rule *rule, const uint8_t *source, int64_t bytes, uint8_t *words) {
    const vi flip = vi_splat_u8(rule->flip);
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES / 2) {
        const vi steps = bytes - at >= VECTOR_BYTES ? vi_load(source + at) : vi_load_bytes(source + at, bytes - at);
        vi_store(words + 2 * at, vi_widen_even_first(steps ^ flip));
    }
}

void BM_FOR_THIS_ISA(bm_outliers)(const bm_outlier_rule *rule, const uint8_t *source, int64_t bytes,
                                  bm_split_input *split) {
    // The outliers take the half of the room that only a widened input would need.
    const int64_t half = bm_round_up(bytes, BM_CACHE_LINE), units = bytes / (4 * rule->unit_steps);
    uint8_t *input = (uint8_t *)split + BM_SPLIT_HEAD_BYTES;
    outlier_list list = {rule, (int32_t *)(input + 2 * half), (bm_outlier *)(input + half),
                         .room = half / sizeof(bm_outlier)};
    const int run = choose_run(rule, source, bytes);
    *split = (bm_split_input){.input = input, .outliers = list.outliers, .rule = *rule};
    if (run == 1 && rule->limit >= 2 * UINT8_MAX && !rule->flip) { // no step can overflow
        split->run = run;
        split->input = source;
        return;
    }
    bool trimmed = false;
#define TRIM(n) trimmed = trim(&list, source, bytes, input, DOUBLINGS[n - 1])
    BM_WITH_CONSTANT((run >= 1) + (run >= 4) + (run >= 8), RUN_LENGTHS, TRIM);
    if (!trimmed) {
        widen(rule, source, bytes, input);
        return;
    }
    split->run = run;
    if (!list.count) return;
    while (list.units <= units) list.first_outlier[list.units++] = list.count;
    split->first_outlier = list.first_outlier;
}
