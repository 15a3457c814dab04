#include "conv/dense/outliers.h"

#include "simd/simd.h"

enum { RUN_LENGTHS = 4, EVEN_MASK = 0x00ff00ff, SAMPLE_STRIDE = 11, LEAST_SAMPLES = 32 };

_Static_assert(sizeof(bm_sifted) <= BM_SIFTED_HEAD_BYTES, "the sifted input follows its description");

// A step's four bytes make two 16-bit sums, which are kept side by side. Adding this carries any excess to their top
// bits.
BM_INLINE uint32_t headroom(const bm_sieve *sieve) { return (INT16_MAX - sieve->limit) * 0x00010001u; }
#define TOP_BITS 0x80008000u

BM_INLINE uint32_t pair_sums(uint32_t step) { return (step & EVEN_MASK) + (step >> 8 & EVEN_MASK); }
BM_INLINE vu pair_sums_of_lanes(vu steps) { return (vu)vi_pairs((vi)steps, vi_splat_u8(1)); }

BM_INLINE vu load_steps(const bm_sieve *sieve, const uint8_t *source, int64_t left) {
    if (__builtin_expect(left >= VECTOR_BYTES, true)) return (vu)(vi_load(source) ^ vi_splat_u8(sieve->flip));
    vi places = {0};
    BM_UNROLLED (lane, LANES) places[lane] = 4 * lane;
    return (vu)((vi_load_bytes(source, left) ^ vi_splat_u8(sieve->flip)) & (places < (int32_t)left));
}

// From the sums of runs of this length, in each of their lanes, to those of runs twice as long.
BM_INLINE vu double_runs(vu sums, int run) {
    vi partners = {0};
    BM_UNROLLED (lane, LANES) partners[lane] = (lane ^ run) % LANES;
    return sums + (vu)vi_permute((vi)sums, partners);
}

BM_INLINE uint32_t overflowing_lanes(const bm_sieve *sieve, vu sums) {
    return vi_test((vi)(sums + headroom(sieve)), vi_splat(TOP_BITS));
}

// The cheapest run for a sample of the input, or 0.
static int choose_run(const bm_sieve *sieve, const uint8_t *source, int64_t bytes) {
    const int64_t stride = VECTOR_BYTES * (bytes < SAMPLE_STRIDE * LEAST_SAMPLES * VECTOR_BYTES ? 1 : SAMPLE_STRIDE);
    int64_t overflowing[RUN_LENGTHS] = {0}, steps = 0;
    for (int64_t at = 0; at < bytes; at += stride, steps += LANES) {
        vu sums = pair_sums_of_lanes(load_steps(sieve, source + at, bytes - at));
        BM_UNROLLED (i, RUN_LENGTHS) {
            overflowing[i] += __builtin_popcount(overflowing_lanes(sieve, sums));
            sums = double_runs(sums, 1 << i);
        }
    }
    // As measured on Skylake, where a run of two never repays moving its sums through memory.
    static const float RUN_COSTS[RUN_LENGTHS] = {3, 3.2f, 2.55f, 2.25f}, WIDENED_COST = 4.3f;
    float least = WIDENED_COST;
    int best = 0;
    for (int i = 0, run = 1; i < RUN_LENGTHS && run <= LANES && sieve->unit_steps % run == 0; i++, run *= 2) {
        const float share = (float)overflowing[i] / steps;
        float cost = RUN_COSTS[i] + (run > 1 ? sieve->run_cost : 0);
        // Where many runs overflow, they do so by more than one step.
        if (share) cost += sieve->search_cost + sieve->outlier_cost * share * (2.0f / (run + 1) + share);
        if (cost < least) least = cost, best = run;
    }
    return best;
}

typedef struct {
    const bm_sieve *sieve;
    int32_t *first_outlier;
    bm_outlier *outliers;
    int64_t room, count, units; // the last, those whose first outlier is known
} outlier_list;

BM_INLINE void set_aside(outlier_list *list, int64_t step, uint32_t bytes) {
    for (; list->units * list->sieve->unit_steps <= step; list->units++) list->first_outlier[list->units] = list->count;
    list->outliers[list->count++] =
        (bm_outlier){list->units - 1, step - (list->units - 1) * list->sieve->unit_steps, bytes};
}

// Trims the runs that overflow, among the steps from `first` on. Returns false if the list has no room.
BM_NOINLINE bool trim_runs(outlier_list *list, uint32_t *steps, int64_t first, uint32_t lanes, int run) {
    const uint32_t empty = headroom(list->sieve);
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
    const bm_sieve sieve = *list->sieve;
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES) {
        const vu steps = load_steps(&sieve, source + at, bytes - at);
        vi_store(kept + at, (vi)steps);
        vu sums = pair_sums_of_lanes(steps);
        BM_UNROLLED (i, doublings) sums = double_runs(sums, 1 << i);
        const uint32_t lanes = overflowing_lanes(&sieve, sums);
        if (__builtin_expect(lanes, 0) && !trim_runs(list, (uint32_t *)kept, at / 4, lanes, 1 << doublings))
            return false;
    }
    return true;
}

static void widen(const bm_sieve *sieve, const uint8_t *source, int64_t bytes, uint8_t *words) {
    const vi flip = vi_splat_u8(sieve->flip);
    for (int64_t at = 0; at < bytes; at += VECTOR_BYTES / 2) {
        const vi steps = bytes - at >= VECTOR_BYTES ? vi_load(source + at) : vi_load_bytes(source + at, bytes - at);
        vi_store(words + 2 * at, vi_widen_even_first(steps ^ flip));
    }
}

static void sift(const bm_sieve *sieve, const uint8_t *source, int64_t bytes, bm_sifted *sifted) {
    // The outliers take the half of the room that only a widened input would need.
    const int64_t half = bm_round_up(bytes, BM_CACHE_LINE), units = bytes / (4 * sieve->unit_steps);
    uint8_t *input = (uint8_t *)sifted + BM_SIFTED_HEAD_BYTES;
    outlier_list list = {sieve, (int32_t *)(input + 2 * half), (bm_outlier *)(input + half),
                         .room = half / sizeof(bm_outlier)};
    const int run = choose_run(sieve, source, bytes);
    *sifted = (bm_sifted){.input = input, .outliers = list.outliers, .sieve = *sieve};
    if (run == 1 && sieve->limit >= 2 * UINT8_MAX && !sieve->flip) { // no step can overflow
        sifted->run = run;
        sifted->input = source;
        return;
    }
    bool trimmed = false;
#define TRIM(n) trimmed = trim(&list, source, bytes, input, n - 1)
    BM_WITH_CONSTANT(__builtin_ffs(run), RUN_LENGTHS, TRIM);
    if (!trimmed) {
        widen(sieve, source, bytes, input);
        return;
    }
    sifted->run = run;
    if (!list.count) return;
    while (list.units <= units) list.first_outlier[list.units++] = list.count;
    sifted->first_outlier = list.first_outlier;
}

const bm_sift_kernels BM_FOR_THIS_ISA(bm_sift) = {sift};
