#include "runtime/threads/thread_pool.h"

#include "base/compiler.h"
#include "bytemill.h"
#include "runtime/threads/crowding.h"
#include "runtime/threads/stall_watch.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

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
    atomic_int first_parked; // workers from this one on sleep through every loop, to leave their CPUs to others
    atomic_bool caller_sleeps;
    atomic_int caller_cpu;
    atomic_int_fast64_t worker_stall; // the last one in this loop
    _Alignas(BM_CACHE_LINE) atomic_bool taken;
    int workers; // started so far; guarded by `taken`, as is `crowding`
    bm_crowding crowding;
    atomic_int sleepers;
    pthread_mutex_t mutex;
    pthread_cond_t wake, unpark, emptied;
    task_range ranges[MAX_THREADS];
} pool;

static atomic_int configured_threads = 1;
static _Thread_local int thread_limit;
static _Thread_local bm_stall_watch caller_watch;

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

static void wake_all(pthread_cond_t *condition) {
    pthread_mutex_lock(&pool.mutex);
    pthread_cond_broadcast(condition);
    pthread_mutex_unlock(&pool.mutex);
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
    int64_t deadline = bm_nanoseconds() + SPIN_NANOSECONDS;
    for (unsigned spins = 1; spins % 32 || bm_nanoseconds() < deadline; spins++) {
        if (pool.state / NEXT_LOOP != seen) return;
        relax();
    }
    pthread_mutex_lock(&pool.mutex);
    pool.sleepers++;
    while (pool.state / NEXT_LOOP == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.mutex);
}

static void wait_while_parked(int worker) {
    if (worker < pool.first_parked) return;
    pthread_mutex_lock(&pool.mutex);
    while (worker >= pool.first_parked) pthread_cond_wait(&pool.unpark, &pool.mutex);
    pthread_mutex_unlock(&pool.mutex);
}

// How many threads of the whole system are running, or waiting for a CPU. It is 0 where that cannot be read.
static int runnable_threads(void) {
    char text[64] = {0};
    int count = 0;
    const int file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    if (file < 0) return 0;
    if (read(file, text, sizeof text - 1) > 0) sscanf(text, "%*s %*s %*s %d", &count);
    close(file);
    return count;
}

// In a virtual machine, Linux may wake a worker on the caller's CPU although another is idle. The two would stall each
// other, which looks like a crowded machine, and the worker would be parked before the system thought to move it.
// If no CPU is idle it stays, since beside another process it would lose a whole time slice.
static void leave_callers_cpu(void) {
    const int cpu = sched_getcpu();
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu != pool.caller_cpu || sched_getaffinity(0, sizeof allowed, &allowed)) return;
    if (runnable_threads() > sysconf(_SC_NPROCESSORS_ONLN)) return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
}

static void help(int worker, bm_stall_watch *watch) {
    bm_resume_watch(watch, bm_nanoseconds());
    run_tasks(worker, pool.threads);
    int64_t stalled = bm_pause_watch(watch, bm_nanoseconds());
    if (stalled) atomic_store_explicit(&pool.worker_stall, stalled, memory_order_relaxed);
    if (!(--pool.state & INSIDE) && pool.caller_sleeps) wake_all(&pool.emptied);
}

static void *work(void *argument) {
    int worker = (intptr_t)argument;
    bm_enter_standard_floats();
    bm_stall_watch watch = {0};
    for (;;) {
        wait_while_parked(worker);
        leave_callers_cpu();
        uint_fast64_t state = pool.state;
        while (state & OPEN && worker < pool.threads) {
            // The state holds the loop's number, so this fails if `threads` was a later loop's.
            if (!atomic_compare_exchange_weak(&pool.state, &state, state + 1)) continue;
            help(worker, &watch);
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
    sigdelset(&all, SIGBUS); // runtime/mapped_files/mapping.c catches it, and a fault that is blocked ends the process
    pthread_sigmask(SIG_SETMASK, &all, &former);
    pthread_t thread;
    while (pool.workers < count && !pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.workers + 1))) {
        pthread_detach(thread);
        pool.workers++;
    }
    pthread_sigmask(SIG_SETMASK, &former, NULL);
}

// Also for a forked child, which has none of the workers and may have been copied in the middle of a loop.
static void reset_pool(void) {
    pool.first_parked = 0;
    pool.caller_sleeps = false;
    pool.crowding = (bm_crowding){0};
    caller_watch = (bm_stall_watch){0};
    pool.state = 0;
    pool.taken = false;
    pool.workers = 0;
    pool.sleepers = 0;
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
    pthread_cond_init(&pool.unpark, NULL);
    pthread_cond_init(&pool.emptied, NULL);
}

__attribute__((constructor)) static void set_up_pool(void) {
    reset_pool();
    pthread_atfork(NULL, NULL, reset_pool);
}

static void open_loop(int64_t tasks, int threads, bm_task run, const void *context) {
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pool.run = run;
    pool.context = context;
    atomic_store_explicit(&pool.caller_cpu, sched_getcpu(), memory_order_relaxed);
    atomic_store_explicit(&pool.worker_stall, 0, memory_order_relaxed);
    atomic_store_explicit(&pool.threads, threads, memory_order_relaxed);
    for (int worker = 0; worker < threads; worker++) {
        atomic_store_explicit(&pool.ranges[worker].next, bm_part_start(tasks, threads, worker), memory_order_relaxed);
        pool.ranges[worker].end = bm_part_start(tasks, threads, worker + 1);
    }
    pool.state += NEXT_LOOP | OPEN;
    if (pool.sleepers) wake_all(&pool.wake);
}

// A worker that takes long may be waiting for a CPU. If the caller sleeps, the system can give it this one.
static void close_loop(int64_t now) {
    pool.state &= ~OPEN;
    for (unsigned spins = 1; spins % 32 || bm_nanoseconds() < now + SPIN_NANOSECONDS; spins++) {
        if (!(pool.state & INSIDE)) return;
        relax();
    }
    pthread_mutex_lock(&pool.mutex);
    pool.caller_sleeps = true;
    while (pool.state & INSIDE) pthread_cond_wait(&pool.emptied, &pool.mutex);
    pool.caller_sleeps = false;
    pthread_mutex_unlock(&pool.mutex);
}

static void park_workers_past_the_limit(void) {
    int first = pool.crowding.limit, former = pool.first_parked;
    if (first != former) pool.first_parked = first;
    if (first > former) wake_all(&pool.unpark);
}

// For the thread that has taken the pool. Returns false, having run nothing, if the machine has no room for a worker.
static bool share_loop(int64_t tasks, int threads, bm_task run, const void *context) {
    const int64_t start = bm_nanoseconds();
    threads = bm_threads_allowed(&pool.crowding, threads, start);
    park_workers_past_the_limit();
    if (threads == 1) return false;

    bm_resume_watch(&caller_watch, start);
    open_loop(tasks, threads, run, context);
    run_tasks(0, threads);
    const int64_t done = bm_nanoseconds(), own_stall = bm_pause_watch(&caller_watch, done);
    close_loop(done);
    const int64_t end = bm_nanoseconds();
    // A worker's stall costs only as much of it as the caller had to wait out.
    const int64_t stalled = own_stall + bm_min(pool.worker_stall, end - done);
    bm_count_loop(&pool.crowding, threads, end - start, stalled, end);
    return true;
}

void bm_parallel_for(int64_t tasks, int threads, bm_task run, const void *context) {
    threads = bm_min(threads, tasks);
    if (threads > 1 && thread_limit > 0) threads = bm_min(threads, thread_limit);
    if (threads > 1 && !atomic_exchange(&pool.taken, true)) {
        const bool was_shared = share_loop(tasks, threads, run, context);
        pool.taken = false;
        if (was_shared) return;
    }
    for (int64_t task = 0; task < tasks; task++) run(context, task, 0);
}
