// Non-maximum suppression. For each image and class, the boxes above the score threshold go into a heap. They leave it
// best first, and each is kept unless it overlaps one that was kept before. A heap, unlike a sort, spends next to
// nothing on the boxes that are never reached.
#include "base/operator.h"

#include <string.h>

enum { OVERLAPS_AT_ONCE = 16, WORK_FOR_A_BOX = 64, WORK_FOR_AN_OVERLAP = 8 };

typedef struct {
    float top, left, bottom, right, area;
} box;

// Each field in an array of its own, so that the compiler can compare several boxes at once.
typedef struct {
    float *top, *left, *bottom, *right, *area;
} kept_boxes;

static float lower(float a, float b) { return a < b ? a : b; }
static float higher(float a, float b) { return a > b ? a : b; }

static box box_at(const float *v, bool by_centre) {
    box b = by_centre ? (box){v[1] - v[3] / 2, v[0] - v[2] / 2, v[1] + v[3] / 2, v[0] + v[2] / 2, 0}
                      : (box){lower(v[0], v[2]), lower(v[1], v[3]), higher(v[0], v[2]), higher(v[1], v[3]), 0};
    b.area = (b.bottom - b.top) * (b.right - b.left);
    return b;
}

// The arrays are zero past `count`, up to a multiple of OVERLAPS_AT_ONCE, and such a box overlaps nothing.
static bool overlaps_any(box b, const kept_boxes *kept, int64_t count, float threshold) {
    for (int64_t first = 0; first < count; first += OVERLAPS_AT_ONCE) {
        int any = 0;
        for (int64_t i = first; i < first + OVERLAPS_AT_ONCE; i++) {
            const float height = lower(b.bottom, kept->bottom[i]) - higher(b.top, kept->top[i]);
            const float width = lower(b.right, kept->right[i]) - higher(b.left, kept->left[i]);
            const float shared = height * width;
            any |= (height > 0) & (width > 0) & (shared / (b.area + kept->area[i] - shared) > threshold);
        }
        if (any) return true;
    }
    return false;
}

static void keep(const kept_boxes *kept, int64_t at, box b) {
    float *const arrays[] = {kept->top, kept->left, kept->bottom, kept->right, kept->area};
    const float values[] = {b.top, b.left, b.bottom, b.right, b.area};
    for (int field = 0; field < 5; field++) {
        if (at % OVERLAPS_AT_ONCE == 0) memset(arrays[field] + at, 0, OVERLAPS_AT_ONCE * sizeof(float));
        arrays[field][at] = values[field];
    }
}

// A number that is higher for a higher score and, among equal scores, for an earlier box.
static uint64_t rank_of(float score, uint32_t index) {
    uint32_t bits;
    score += 0.0f; // -0 equals 0
    memcpy(&bits, &score, sizeof bits);
    return (uint64_t)(bits >> 31 ? ~bits : bits | UINT32_C(1) << 31) << 32 | ~index;
}

static void sift_down(uint64_t *heap, int64_t count, int64_t at) {
    const uint64_t rank = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1] > heap[child];
        if (heap[child] < rank) break;
        heap[at] = heap[child];
    }
    heap[at] = rank;
}

// Returns how many boxes are in the heap. A NaN score is never among them.
static int64_t fill_heap(uint64_t *heap, const float *scores, int64_t boxes, const float *threshold) {
    int64_t count = 0;
    const float least = threshold ? *threshold : 0;
    for (int64_t first = 0; first < boxes; first += 32) {
        int any = !threshold || boxes - first < 32;
        if (!any)
            for (int i = 0; i < 32; i++) any |= scores[first + i] > least;
        for (int64_t i = first; any && i < bm_min(first + 32, boxes); i++)
            if (threshold ? scores[i] > least : scores[i] == scores[i]) heap[count++] = rank_of(scores[i], i);
    }
    for (int64_t at = count / 2 - 1; at >= 0; at--) sift_down(heap, count, at);
    return count;
}

// In each array of kept boxes.
static int64_t room_for(const bm_suppression_options *options) {
    return bm_round_up(options->most_per_class, OVERLAPS_AT_ONCE);
}

static bm_status run(const void *fields, const bm_op_task *call) {
    const bm_suppression_options *options = fields;
    const float *boxes = call->inputs[0], *scores = call->inputs[1], most_overlap = *(const float *)call->inputs[2];
    const float *least_score = options->has_score_threshold ? call->inputs[3] : NULL;
    if (!(most_overlap >= 0 && most_overlap <= 1))
        return bm_fail(BM_INVALID, "iou_threshold is %g; it must be 0 to 1", most_overlap);
    float *arrays = call->scratch;
    const int64_t room = room_for(options), lists = room ? options->images * options->classes : 0;
    const kept_boxes kept = {arrays, arrays + room, arrays + 2 * room, arrays + 3 * room, arrays + 4 * room};
    uint64_t *heap = (uint64_t *)(arrays + 5 * room);
    int64_t (*rows)[3] = call->output, total = 0;
    for (int64_t list = 0; list < lists; list++) {
        const int64_t image = list / options->classes;
        int64_t waiting = fill_heap(heap, scores + list * options->boxes, options->boxes, least_score), count = 0;
        while (waiting && count < options->most_per_class) {
            const uint32_t index = ~(uint32_t)heap[0];
            heap[0] = heap[--waiting];
            sift_down(heap, waiting, 0);
            const box next = box_at(boxes + 4 * (image * options->boxes + index), options->by_centre);
            if (overlaps_any(next, &kept, count, most_overlap)) continue;
            keep(&kept, count++, next);
            int64_t *row = rows[++total];
            row[0] = image, row[1] = list % options->classes, row[2] = index;
        }
    }
    rows[0][0] = rows[0][1] = rows[0][2] = total;
    return BM_OK;
}

BM_PLANNER(bm_suppression_plan, bm_suppression_options) {
    if (options->boxes > UINT32_MAX) return bm_fail(BM_INVALID, "there cannot be more than 2^32 - 1 boxes");
    bm_operator op = {.start = run,
                      .scratch_bytes = 5 * room_for(options) * sizeof(float) + options->boxes * sizeof(uint64_t)};
    // At worst, each box is compared with every one that is kept.
    op.work = (double)options->images * options->classes * options->boxes *
              (WORK_FOR_A_BOX + WORK_FOR_AN_OVERLAP * (double)options->most_per_class);
    return bm_plan_operator(&op, options, sizeof *options, created);
}
