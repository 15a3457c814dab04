// The pool's policy for a shared machine, on a simulated clock. It prints the share of loops that stalled, and the
// share that had each number of threads.
//   crowding_simulation THREADS CPUS_AT_FIRST CPUS_LATER HICCUP_MICROSECONDS SLICE_MICROSECONDS
// Loops on more threads than there are free CPUs lose every other time slice. All lose a hiccup each second.
#include "runtime/threads/crowding.h"

#include <stdio.h>
#include <stdlib.h>

static const int64_t SECOND = 1000000000, LOOP = 100000;

int main(int count, char **words) {
    if (count != 6) return EXIT_FAILURE;
    const int wanted = atoi(words[1]);
    const int64_t slice = atoi(words[5]) * 1000;
    bm_crowding crowding = {0};
    int64_t loops = 0, stalls = 0, loops_with[256] = {0}, slice_used = 0, next_hiccup = SECOND;
    for (int64_t now = 0; now < 60 * SECOND;) {
        const int cpus = atoi(words[now < 20 * SECOND ? 2 : 3]), threads = bm_threads_allowed(&crowding, wanted, now);
        int64_t stalled = 0;
        if (threads > cpus && (slice_used += LOOP) >= slice) stalled = slice, slice_used = 0;
        if (now >= next_hiccup) stalled += atoi(words[4]) * 1000, next_hiccup += SECOND;
        now += LOOP + stalled;
        if (threads > 1) bm_count_loop(&crowding, threads, LOOP + stalled, stalled, now);
        if (now > 30 * SECOND) loops++, stalls += stalled > 0, loops_with[threads]++;
    }
    printf("%f", (double)stalls / loops);
    for (int threads = 1; threads <= wanted; threads++) printf(" %f", (double)loops_with[threads] / loops);
}
