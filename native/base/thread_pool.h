// One parallel loop at a time, over tasks that do not depend on each other.
#pragma once

#include <stdint.h>

// `worker` is below the loop's thread count, and no two threads share one: it may index scratch.
typedef void (*bm_task)(const void *context, int64_t task, int worker);

// The threads worth using for work that takes one thread about this many cycles.
int bm_threads_for(double cycles);

// Runs every task on at most `threads` threads, the caller's among them, and returns when all are done.
// While another loop has the pool, the caller works alone.
void bm_parallel_for(int64_t tasks, int threads, bm_task run, const void *context);
