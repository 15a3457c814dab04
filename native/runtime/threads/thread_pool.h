// The threads that a running plan shares its tasks among. A plan chooses its thread count when it is made, and calls
// bm_parallel_for each time it runs. A loop's tasks do not depend on each other. The process has one pool (teams.h).
#pragma once

#include <stdint.h>

// `worker` is below the loop's thread count, and no two threads share one: it may index scratch.
typedef void (*bm_task)(const void *context, int64_t task, int worker);

// The threads worth using for work that takes one thread about this many cycles.
int bm_threads_for(double cycles);

// A few tasks for each thread let a fast one take over from a slow one.
static inline int64_t bm_tasks_for(int threads) { return threads == 1 ? 1 : 4 * threads; }

// Runs every task on at most `threads` threads, the caller's among them, and returns when all are done.
// It gets fewer beside other callers, and on a crowded machine (crowding.h). Loops of several threads do not nest.
void bm_parallel_for(int64_t tasks, int threads, bm_task run, const void *context);

// A caller keeps its share of the threads from loop to loop, until it ends its run with this.
void bm_release_threads(void);

// For the benchmark that models more cores than there are: this thread's loops of several threads go to `loop`, unless
// that is NULL, in place of the pool.
typedef void bm_loop(int64_t tasks, int threads, bm_task run, const void *context);
__attribute__((visibility("default"))) void bm_divert_loops(bm_loop *loop);
