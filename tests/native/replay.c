// Plans and runs steps on a machine that has no Python here, such as an emulated aarch64.
//
// A job on standard input is an image of all the memory that its steps use, in which each pointer is an offset from the
// image's start. replay.py writes it. The image goes to standard output once the steps have run.
#include "bytemill.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const char *planner;
    const bm_value *arguments;
    void *output;
    const void *const *inputs;
} step;

typedef struct {
    int64_t bytes, steps_at, step_count, pointers_at, pointer_count;
} job;

static void *aligned_bytes(size_t bytes) { return aligned_alloc(64, bytes / 64 * 64 + 64); }

static void run(const step *next) {
    bm_plan *plan;
    void *scratch = NULL;
    if (bm_find_planner(next->planner)(next->arguments, &plan) ||
        bm_plan_run(plan, next->inputs, next->output, scratch = aligned_bytes(bm_plan_get_cost(plan).scratch_bytes))) {
        fprintf(stderr, "%s: %s\n", next->planner, bm_last_error());
        exit(EXIT_FAILURE);
    }
    free(scratch);
    bm_plan_destroy(plan);
}

int main(void) {
    bm_set_threads(2);
    for (job next; fread(&next, sizeof next, 1, stdin);) {
        uint8_t *image = aligned_bytes(next.bytes);
        if (!image || !fread(image, next.bytes, 1, stdin)) abort();
        const int64_t *pointers = (const int64_t *)(image + next.pointers_at);
        for (int64_t i = 0; i < next.pointer_count; i++) *(uintptr_t *)(image + pointers[i]) += (uintptr_t)image;
        for (int64_t i = 0; i < next.step_count; i++) run((const step *)(image + next.steps_at) + i);
        fwrite(image, 1, next.bytes, stdout);
        free(image);
    }
}
