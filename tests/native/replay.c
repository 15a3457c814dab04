// Plans and runs layers on a machine that has no Python here, such as an emulated aarch64.
// A job on standard input is seven blocks, each an int64 length and that many bytes. Its output goes to standard
// output.
#include "bytemill.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PORTABLE }; // the first instruction set
enum { PLANNER, WEIGHTS_OR_OPTIONS, EXTENTS, CHANNELS, FIRST, SECOND, OUTPUT, BLOCKS };

static void *read_block(int64_t *bytes) {
    if (!fread(bytes, sizeof *bytes, 1, stdin)) exit(EXIT_SUCCESS);
    void *block = aligned_alloc(64, *bytes / 64 * 64 + 64);
    if (!block || fread(block, 1, *bytes, stdin) != (size_t)*bytes) abort();
    return block;
}

static bm_status make_plan(void *const *job, bm_plan **plan) {
    const void *layer = job[WEIGHTS_OR_OPTIONS];
    if (!strcmp(job[PLANNER], "bm_conv_plan")) return bm_conv_plan(layer, job[EXTENTS], plan);
    if (!strcmp(job[PLANNER], "bm_float_conv_plan")) return bm_float_conv_plan(layer, job[EXTENTS], plan);
    if (!strcmp(job[PLANNER], "bm_sequence_pool_plan")) return bm_sequence_pool_plan(layer, PORTABLE, plan);
    return bm_pool_plan(layer, job[EXTENTS], *(int64_t *)job[CHANNELS], PORTABLE, plan);
}

int main(void) {
    bm_set_threads(2);
    for (;;) {
        void *job[BLOCKS];
        int64_t bytes[BLOCKS];
        bm_plan *plan;
        for (int block = 0; block < BLOCKS; block++) job[block] = read_block(&bytes[block]);
        if (make_plan(job, &plan) || bm_plan_call(plan, job[FIRST], job[SECOND], job[OUTPUT])) {
            fprintf(stderr, "%s\n", bm_last_error());
            return EXIT_FAILURE;
        }
        fwrite(job[OUTPUT], 1, bytes[OUTPUT], stdout);
        bm_plan_destroy(plan);
        for (int block = 0; block < BLOCKS; block++) free(job[block]);
    }
}
