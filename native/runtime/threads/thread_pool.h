// The threads that a running plan shares its tasks among. A plan chooses its thread count when it is made, and calls
// bm_parallel_for each time it runs. The pool takes one loop at a time, of tasks that do not depend on each other.
#pragma once

#include <stdint.h>

// `worker` is below the loop's thread count, and no two threads share one: it may index scratch.
typedef void (*bm_task)(const void *context, int64_t task, int worker);

// The threads worth using for work that takes one thread about this many cycles.
int bm_threads_for(double cycles);

// A few tasks for each thread let a fast one take over from a slow one.
static inline int64_t bm_tasks_for(int threads) { return threads == 1 ? 1 : 4 * threads; }

// Runs every task on at most `threads` threads, the caller's among them, and returns when all are done.
// While another loop has the pool, the caller works alone. On a crowded machine it gets fewer threads (crowding.h).
void bm_parallel_for(int64_t tasks, int threads, bm_task run, const void *context);
