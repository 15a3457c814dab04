// The thread pool under ThreadSanitizer: several callers share it while loop sizes and thread counts change and the
// workers fall asleep and wake. Tasks use plain memory, so any missing ordering in the pool shows as a data race.
#include "bytemill.h"
#include "runtime/threads/thread_pool.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { CALLERS = 3, LOOPS = 1000, MOST_TASKS = 150, MOST_THREADS = 70, FEW_THREADS = 6, NAP_MICROSECONDS = 1000 };

typedef struct {
    pthread_t caller;
    int threads;
    int runs[MOST_TASKS];
    int by_worker[MOST_THREADS]; // stands for per-worker scratch, which two threads must never share
    int by_other_threads[MOST_THREADS];
} tally;

static void require(bool condition, const char *promise) {
    if (condition) return;
    fprintf(stderr, "The thread pool broke its promise that %s\n", promise);
    exit(EXIT_FAILURE);
}

static void count_task(const void *context, int64_t task, int worker) {
    tally *counts = *(tally *const *)context;
    require(worker >= 0 && worker < counts->threads, "a worker's number is below the loop's thread count");
    counts->runs[task]++;
    counts->by_worker[worker]++;
    counts->by_other_threads[worker] += !pthread_equal(pthread_self(), counts->caller);
    if (task % 16 == 3) sched_yield(); // lets workers join even on a single CPU
}

// Returns how many tasks the pool's own threads ran.
static int run_one_loop(unsigned *seed) {
    const int tasks = rand_r(seed) % (MOST_TASKS + 1), limit = rand_r(seed) % 2 ? rand_r(seed) % 8 : 0;
    const int threads = 1 + rand_r(seed) % (rand_r(seed) % 16 ? FEW_THREADS : MOST_THREADS);
    tally counts = {.caller = pthread_self(), .threads = limit && limit < threads ? limit : threads}, *shared = &counts;
    bm_limit_threads(limit);
    bm_parallel_for(tasks, threads, count_task, &shared);
    if (rand_r(seed) % 4 == 0) bm_release_threads();

    for (int task = 0; task < MOST_TASKS; task++) require(counts.runs[task] == (task < tasks), "each task runs once");
    int helped = 0;
    for (int worker = 0; worker < MOST_THREADS; worker++) helped += counts.by_other_threads[worker];
    return helped;
}

static void *run_loops(void *first_seed) {
    unsigned seed = (uintptr_t)first_seed;
    uintptr_t helped = 0;
    for (int loop = 0; loop < LOOPS; loop++) {
        helped += run_one_loop(&seed);
        if (loop % 100 == 0) usleep(NAP_MICROSECONDS);
    }
    bm_release_threads();
    return (void *)helped;
}

// To the pool, a task that sleeps looks like one whose thread has lost its CPU.
static void stalling_task(const void *context, int64_t task, int worker) {
    usleep(3 * NAP_MICROSECONDS);
    count_task(context, task, worker);
}

// Returns once a loop of stalling tasks has been run by the caller alone, or else with help.
static void stall_until(bool is_helped, const char *promise) {
    for (int loop = 0; loop < LOOPS; loop++) {
        tally counts = {.caller = pthread_self(), .threads = FEW_THREADS}, *shared = &counts;
        bm_parallel_for(FEW_THREADS, FEW_THREADS, stalling_task, &shared);
        if ((counts.by_worker[0] < FEW_THREADS) == is_helped) return;
    }
    require(false, promise);
}

int main(void) {
    bm_set_threads(MOST_THREADS);
    require(run_loops(NULL), "its workers take tasks");

    pthread_t callers[CALLERS];
    for (uintptr_t i = 0; i < CALLERS; i++) pthread_create(&callers[i], NULL, run_loops, (void *)(i + 1));
    for (int i = 0; i < CALLERS; i++) pthread_join(callers[i], NULL);

    bm_limit_threads(0);
    stall_until(true, "it tries its workers again");
    stall_until(false, "it gives up workers that stall");
    stall_until(true, "it tries its workers again");
    printf("The thread pool ran %d loops\n", (CALLERS + 1) * LOOPS);
}
