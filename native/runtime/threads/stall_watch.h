// Measures how long the system kept a thread off its CPU while it had tasks to run: the time on the wall clock, less
// the thread's CPU time. The thread pool resumes a thread's watch when it enters a loop, and pauses it when it leaves.
//
// Reading the CPU time is a system call, and a loop may take only microseconds. So loops that follow each other closely
// are measured together, in spans.
#pragma once

#include <stdint.h>
#include <time.h>

enum {
    BM_WATCH_SPAN = 500000, // nanoseconds
    BM_WATCH_GAP = 50000,   // in a longer gap between loops the thread may have slept, which is no stall
};

typedef struct {
    int64_t span_start, cpu_at_start, paused_at;
} bm_stall_watch;

static inline int64_t bm_read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline int64_t bm_nanoseconds(void) { return bm_read_clock(CLOCK_MONOTONIC); }

static inline void bm_resume_watch(bm_stall_watch *watch, int64_t now) {
    if (now - watch->paused_at < BM_WATCH_GAP) return;
    watch->span_start = now;
    watch->cpu_at_start = bm_read_clock(CLOCK_THREAD_CPUTIME_ID);
}

// The nanoseconds that the thread lost in the span that ends now, or 0 if the span goes on.
static inline int64_t bm_pause_watch(bm_stall_watch *watch, int64_t now) {
    watch->paused_at = now;
    const int64_t elapsed = now - watch->span_start;
    if (elapsed < BM_WATCH_SPAN) return 0;
    const int64_t used = bm_read_clock(CLOCK_THREAD_CPUTIME_ID) - watch->cpu_at_start;
    watch->span_start = now;
    watch->cpu_at_start += used;
    // Some sandboxes count CPU time in ticks of 10 ms. A clock that has not moved says nothing.
    return used > 0 && used < elapsed ? elapsed - used : 0;
}
