// A pool of threads, which several callers can use at once. Each caller leads a team for as long as its run lasts, and
// the pool deals its workers out evenly among the teams, up to what each can use. Callers count as threads too: in a
// pool of 16, two of them get 7 workers each, and sixteen get none.
//
// Workers start when they are first dealt, on the CPUs that their caller may use, and never end.
#pragma once

#include "runtime/threads/crowding.h"
#include "runtime/threads/ranges.h"
#include "runtime/threads/thread_pool.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>

typedef struct bm_thread_pool bm_thread_pool;

// Consecutive workers.
typedef struct {
    _Alignas(4) int16_t first;
    int16_t count;
} bm_crew;

typedef struct {
    // Idle workers spin on this cache line, so it is not written during a loop.
    _Alignas(BM_CACHE_LINE) atomic_uint loops; // how many have been opened
    _Atomic bm_crew dealt, called;             // the team's workers, and those of them that the latest loop is for
    atomic_int caller_cpu;
    unsigned loop; // the open one's number, which `loops` reaches just after it opens
    bm_thread_pool *pool;
    bm_task run;
    const void *context;
    bm_task_range *ranges;

    _Alignas(BM_CACHE_LINE) atomic_uint entered;
    atomic_int inside;
    _Atomic int64_t worker_stall; // the last one in this loop
    bm_range_bits left;

    _Alignas(BM_CACHE_LINE) int wanted;  // the threads of its widest loop so far; 0 if the team has no caller
    int64_t elapsed, stalled, review_at; // the first two are of the loops since the last review
    sem_t emptied;
} bm_team;

typedef struct {
    _Alignas(BM_CACHE_LINE) bm_team *_Atomic team;
    atomic_bool sleeps;
    atomic_int cpu; // where it last helped
    sem_t woken;
} bm_worker;

struct bm_thread_pool {
    atomic_int width;      // the threads that all teams share. It may be changed at any time
    pthread_mutex_t mutex; // guards the next two lines, each team's `wanted`, and dealing
    int team_count, started, busy_threads;
    bm_crowding crowding;
    bm_team teams[BM_MAX_THREADS];
    bm_worker workers[BM_MAX_THREADS - 1];
};

// Makes a pool out of zeros, or out of a forked child's copy of one, which has no workers and may be in any state.
void bm_reset_pool(bm_thread_pool *pool);

// Does what bm_parallel_for promises, with no more `threads` than tasks. `*team` is the caller's, or NULL at first.
void bm_run_in_team(bm_thread_pool *pool, bm_team **team, int64_t tasks, int threads, bm_task run, const void *context);

// Gives the team's workers to the other callers.
void bm_disband(bm_team *team);
