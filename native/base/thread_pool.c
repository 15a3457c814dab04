#include "base/thread_pool.h"

#include "base/compiler.h"
#include "bytemill.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

enum {
    MAX_THREADS = 256,
    CYCLES_PER_THREAD = 12000, // less than this gains nothing over the cost of handing it over
    SPIN_NANOSECONDS = 200000, // bridges the gaps between layers and between calls
};

// `state` is the loop's number, whether workers may still join it, and how many are inside.
// The caller never waits for a worker that has not joined, so a sleeping or descheduled one costs nothing.
static const uint64_t INSIDE = 0xffff, OPEN = 1 << 16, NEXT_LOOP = 1 << 17;

// A thread starts on its own run of tasks, which keeps the same data in the same cache from loop to loop.
typedef struct {
    _Alignas(BM_CACHE_LINE) atomic_int_fast64_t next;
    int64_t end;
} task_range;

static struct {
    _Alignas(BM_CACHE_LINE) atomic_uint_fast64_t state;
    atomic_int threads;
    bm_task run;
    const void *context;
    _Alignas(BM_CACHE_LINE) atomic_bool taken;
    int workers; // started so far; guarded by `taken`
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    task_range ranges[MAX_THREADS];
} pool = {.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static atomic_int configured_threads = 1;
static _Thread_local int thread_limit;

void bm_set_threads(int count) { configured_threads = bm_clamp(count, 1, MAX_THREADS); }

int bm_limit_threads(int count) {
    int former = thread_limit;
    thread_limit = count;
    return former;
}

int bm_threads_for(double cycles) {
    int most = configured_threads;
    double wanted = cycles / CYCLES_PER_THREAD;
    return wanted >= most ? most : bm_max(wanted, 1);
}

static void relax(void) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static int64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void run_tasks(int worker, int threads) {
    for (int turn = 0; turn < threads; turn++) {
        task_range *range = &pool.ranges[(worker + turn) % threads];
        while (atomic_load_explicit(&range->next, memory_order_relaxed) < range->end) {
            int64_t task = atomic_fetch_add_explicit(&range->next, 1, memory_order_relaxed);
            if (task < range->end) pool.run(pool.context, task, worker);
        }
    }
}

static void wait_for_loop_after(uint64_t seen) {
    int64_t deadline = nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; spins % 32 || nanoseconds() < deadline; spins++) {
        if (pool.state / NEXT_LOOP != seen) return;
        relax();
    }
    pthread_mutex_lock(&pool.mutex);
    pool.sleepers++;
    while (pool.state / NEXT_LOOP == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.mutex);
}

static void *work(void *argument) {
    int worker = (intptr_t)argument;
    bm_enter_standard_floats();
    for (;;) {
        uint_fast64_t state = pool.state;
        while (state & OPEN && worker < pool.threads) {
            // The state holds the loop's number, so this fails if `threads` was a later loop's.
            if (!atomic_compare_exchange_weak(&pool.state, &state, state + 1)) continue;
            run_tasks(worker, pool.threads);
            pool.state--;
            break;
        }
        wait_for_loop_after(state / NEXT_LOOP);
    }
    return NULL;
}

// If the system refuses a thread, the others take its tasks.
static void start_workers(int count) {
    sigset_t all, former;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // cache/mapping.c catches it, and a fault that is blocked ends the process
    pthread_sigmask(SIG_SETMASK, &all, &former);
    pthread_t thread;
    while (pool.workers < count && !pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.workers + 1))) {
        pthread_detach(thread);
        pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &former, NULL);
}

// A forked child has none of the workers, and may have been copied in the middle of a loop.
static void forget_workers(void) {
    pool.state = 0;
    pool.taken = false;
    pool.workers = 0;
    pool.sleepers = 0;
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(NULL, NULL, forget_workers); }

static void open_loop(int64_t tasks, int threads, bm_task run, const void *context) {
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pool.run = run;
    pool.context = context;
    atomic_store_explicit(&pool.threads, threads, memory_order_relaxed);
    for (int worker = 0; worker < threads; worker++) {
        atomic_store_explicit(&pool.ranges[worker].next, bm_part_start(tasks, threads, worker), memory_order_relaxed);
        pool.ranges[worker].end = bm_part_start(tasks, threads, worker + 1);
    }
    pool.state += NEXT_LOOP | OPEN;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.mutex);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.mutex);
    }
}

static void close_loop(void) {
    pool.state &= ~OPEN;
    for (unsigned spins = 1; pool.state & INSIDE; spins++) {
        if (spins % 1024 == 0) sched_yield(); // the worker may be waiting for this very core
        relax();
    }
}

void bm_parallel_for(int64_t tasks, int threads, bm_task run, const void *context) {
    threads = bm_min(threads, tasks);
    if (threads > 1 && thread_limit > 0) threads = bm_min(threads, thread_limit);
    if (threads <= 1 || atomic_exchange(&pool.taken, true)) {
        for (int64_t task = 0; task < tasks; task++) run(context, task, 0);
        return;
    }
    open_loop(tasks, threads, run, context);
    run_tasks(0, threads);
    close_loop();
    pool.taken = false;
}
