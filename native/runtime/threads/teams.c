// Atomics are sequentially consistent unless they say otherwise. A loop's fields are published by the store that opens
// `entered`, and its results by each worker's subtraction from `inside`. Nothing else orders memory that tasks touch.
#include "runtime/threads/teams.h"

#include "bytemill.h"
#include "runtime/threads/stall_watch.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    SPIN_NANOSECONDS = 200000,    // bridges the gaps between layers and between calls
    REVIEW_NANOSECONDS = 1000000, // how often a team that runs well takes the pool's mutex to say so
    WOKEN_BY_EACH = 4,            // waking takes a system call, so the woken help to wake the rest

    // `entered` counts the workers that came while it had this bit. The caller never waits for one that has not come,
    // so a sleeping or descheduled one costs nothing.
    OPEN = 1 << 30,
    // Workers subtract from `inside` as they leave. The caller adds their number when it closes the loop, and this too
    // if it goes to sleep.
    CALLER_SLEEPS = 1 << 30,
};

static _Thread_local bm_stall_watch watch;

// One turn of a spin. Returns false once the deadline has passed.
static bool spin(unsigned *turns, int64_t deadline) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb"); // `yield` takes no time on a core that has one thread
#endif
    return ++*turns % 32 || bm_nanoseconds() < deadline;
}

static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore)) continue; // a signal interrupted it
}

// A worker's number within a loop, in which the caller is 0. It is 0 for one that is not of the crew.
static int rank_in(bm_crew crew, int worker) {
    return worker >= crew.first && worker < crew.first + crew.count ? worker - crew.first + 1 : 0;
}

static void wake_followers(bm_thread_pool *pool, bm_crew crew, int rank) {
    for (int i = rank * WOKEN_BY_EACH; i < bm_min((rank + 1) * WOKEN_BY_EACH, crew.count); i++) {
        bm_worker *worker = &pool->workers[crew.first + i];
        if (worker->sleeps && atomic_exchange(&worker->sleeps, false)) sem_post(&worker->woken);
    }
}

// A worker, unlike the caller, stops early if it is dealt to another team.
static void run_tasks(bm_team *team, int rank, bm_worker *worker) {
    int range = rank;
    for (int64_t task; (task = bm_take_task(team->ranges, &team->left, &range)) >= 0;) {
        team->run(team->context, task, rank);
        if (worker && atomic_load_explicit(&worker->team, memory_order_relaxed) != team) return;
    }
}

// ---- Workers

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

// In a virtual machine, Linux may wake a worker on its waker's CPU although another is idle. The two would stall each
// other, which looks like a crowded machine, and the worker would be given up before the system thought to move it.
// If no CPU is idle it stays, since beside another process it would lose a whole time slice.
static void leave_shared_cpu(bm_team *team, bm_crew crew, int rank) {
    bm_worker *workers = team->pool->workers + crew.first;
    const int cpu = sched_getcpu(), waker = (rank - 1) / WOKEN_BY_EACH;
    if (workers[rank - 1].cpu != cpu) workers[rank - 1].cpu = cpu;
    if (cpu < 0 || (cpu != team->caller_cpu && (!waker || cpu != workers[waker - 1].cpu))) return;
    cpu_set_t allowed, others;
    if (sched_getaffinity(0, sizeof allowed, &allowed) || runnable_threads() > sysconf(_SC_NPROCESSORS_ONLN)) return;
    others = allowed;
    CPU_CLR(team->caller_cpu, &others);
    for (int i = 0; i < crew.count; i++) CPU_CLR(workers[i].cpu, &others);
    if (!sched_setaffinity(0, sizeof others, &others)) sched_setaffinity(0, sizeof allowed, &allowed);
    workers[rank - 1].cpu = sched_getcpu();
}

static void help(bm_team *team, unsigned loop, int rank, bm_worker *self) {
    if (!(team->entered++ & OPEN)) return;
    // If a later loop has opened, the worker comes back for it once it has woken its followers again.
    if (team->loop == loop) {
        bm_resume_watch(&watch, bm_nanoseconds());
        run_tasks(team, rank, self);
        const int64_t stalled = bm_pause_watch(&watch, bm_nanoseconds());
        if (stalled) atomic_store_explicit(&team->worker_stall, stalled, memory_order_relaxed);
    }
    if (--team->inside == CALLER_SLEEPS) sem_post(&team->emptied);
}

static void *work(void *argument) {
    bm_worker *self = argument;
    bm_enter_standard_floats();
    for (int64_t deadline = 0;;) {
        bm_team *team = self->team;
        const unsigned seen = team->loops;
        const bm_crew called = team->called;
        const int number = self - team->pool->workers, rank = rank_in(called, number);
        if (rank) {
            leave_shared_cpu(team, called, rank);
            wake_followers(team->pool, called, rank);
            help(team, seen, rank, self);
        }
        // One that no team has a use for goes to sleep, however many loops it sees, and leaves its CPU to others.
        const int64_t now = bm_nanoseconds();
        if (rank_in(team->dealt, number)) deadline = now + SPIN_NANOSECONDS;
        bool stays_up = now < deadline;
        for (unsigned turns = 0; stays_up && self->team == team && team->loops == seen;)
            stays_up = spin(&turns, deadline);
        if (stays_up) continue;
        self->sleeps = true;
        const bool has_news = self->team != team || team->loops != seen;
        if (!has_news || !atomic_exchange(&self->sleeps, false)) wait_for(&self->woken);
    }
    return NULL;
}

// If the system refuses a thread, the others take its tasks.
static void start_workers(bm_thread_pool *pool, int count) {
    sigset_t all, former;
    sigfillset(&all);
    sigdelset(&all, SIGBUS); // runtime/mapped_files/mapping.c catches it, and a fault that is blocked ends the process
    pthread_sigmask(SIG_SETMASK, &all, &former);
    for (pthread_t thread; pool->started < count; pool->started++) {
        sem_init(&pool->workers[pool->started].woken, 0, 0);
        if (pthread_create(&thread, NULL, work, &pool->workers[pool->started])) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &former, NULL);
}

// ---- Dealing

// It writes only what changes, since a lone caller comes here for every run while its workers spin on these fields.
static void deal(bm_thread_pool *pool, int64_t now) {
    int callers = 0, wanted = 0, width = pool->width, counts[BM_MAX_THREADS];
    for (int i = 0; i < pool->team_count; i++) {
        const int own = pool->teams[i].wanted;
        callers += own > 0, wanted += own, width = bm_max(width, own), counts[i] = 0;
    }
    pool->busy_threads = bm_min(wanted, bm_threads_allowed(&pool->crowding, width, now));
    for (int round = 1, spare = pool->busy_threads - callers; spare > 0; round++)
        for (int i = 0; i < pool->team_count && spare; i++)
            if (pool->teams[i].wanted > round) counts[i]++, spare--;

    int next = 0;
    for (int i = 0; i < pool->team_count; i++) {
        bm_team *team = &pool->teams[i];
        const bm_crew former = team->dealt, crew = {next, counts[i]};
        if (former.first != crew.first || former.count != crew.count) team->dealt = crew;
        for (; next < crew.first + crew.count; next++)
            if (pool->workers[next].team != team) pool->workers[next].team = team;
    }
    if (pool->started < next) start_workers(pool, next);
}

// Under the mutex: reports how the team's loops have gone and what it wants now, and deals again.
static void review(bm_team *team, int wanted, int64_t now) {
    bm_thread_pool *pool = team->pool;
    if (team->elapsed && pool->busy_threads > 1)
        bm_count_loop(&pool->crowding, pool->busy_threads, team->elapsed, team->stalled, now);
    team->wanted = wanted, team->elapsed = team->stalled = 0, team->review_at = now + REVIEW_NANOSECONDS;
    while (pool->team_count && !pool->teams[pool->team_count - 1].wanted) pool->team_count--;
    deal(pool, now);
}

// Under the mutex. NULL if every team has a caller.
static bm_team *find_team(bm_thread_pool *pool) {
    int number = 0;
    while (number < pool->team_count && pool->teams[number].wanted) number++;
    if (number == BM_MAX_THREADS) return NULL;
    pool->team_count = bm_max(pool->team_count, number + 1);
    bm_team *team = &pool->teams[number];
    if (!team->pool) team->pool = pool, sem_init(&team->emptied, 0, 0);
    return team;
}

void bm_disband(bm_team *team) {
    pthread_mutex_lock(&team->pool->mutex);
    review(team, 0, bm_nanoseconds());
    pthread_mutex_unlock(&team->pool->mutex);
}

void bm_reset_pool(bm_thread_pool *pool) {
    if (pool->teams[0].pool) { // an unused pool's pages stay untouched
        const int width = pool->width;
        memset(pool, 0, sizeof *pool);
        pool->width = width;
    }
    pthread_mutex_init(&pool->mutex, NULL);
    watch = (bm_stall_watch){0};
}

// ---- Loops

// A worker that takes long may be waiting for a CPU. If the caller sleeps, the system can give it this one.
static void close_loop(bm_team *team, int64_t now) {
    team->inside += atomic_exchange(&team->entered, 0) - OPEN;
    for (unsigned turns = 0; team->inside;)
        if (!spin(&turns, now + SPIN_NANOSECONDS)) {
            if (atomic_fetch_add(&team->inside, CALLER_SLEEPS)) wait_for(&team->emptied);
            atomic_exchange(&team->inside, 0);
        }
}

static void share_loop(bm_team *team, bm_crew crew, int64_t tasks, bm_task run, const void *context, int64_t start) {
    bm_task_range ranges[crew.count + 1];
    bm_resume_watch(&watch, start);
    bm_fill_ranges(ranges, &team->left, tasks, crew.count + 1);
    atomic_store_explicit(&team->worker_stall, 0, memory_order_relaxed);
    atomic_store_explicit(&team->caller_cpu, sched_getcpu(), memory_order_relaxed);
    atomic_store_explicit(&team->called, crew, memory_order_relaxed);
    team->loop = team->loops + 1, team->run = run, team->context = context, team->ranges = ranges;
    atomic_store_explicit(&team->entered, OPEN, memory_order_release);
    team->loops++;
    wake_followers(team->pool, crew, 0);

    run_tasks(team, 0, NULL);
    const int64_t done = bm_nanoseconds(), own_stall = bm_pause_watch(&watch, done);
    close_loop(team, done);
    const int64_t end = bm_nanoseconds();
    // A worker's stall costs only as much of it as the caller had to wait out.
    team->stalled += own_stall + bm_min(team->worker_stall, end - done);
    team->elapsed += end - start;
}

void bm_run_in_team(bm_thread_pool *pool, bm_team **own, int64_t tasks, int threads, bm_task run, const void *context) {
    bm_team *team = *own;
    int64_t now = bm_nanoseconds();
    if (!team || threads > team->wanted || team->stalled || now >= team->review_at) {
        pthread_mutex_lock(&pool->mutex);
        if (!team) team = *own = find_team(pool);
        if (team) review(team, bm_max(threads, team->wanted), now);
        pthread_mutex_unlock(&pool->mutex);
        now = bm_nanoseconds();
    }
    bm_crew crew = {0};
    if (team) crew = team->dealt;
    crew.count = bm_min(crew.count, threads - 1);
    if (crew.count)
        share_loop(team, crew, tasks, run, context, now);
    else
        for (int64_t task = 0; task < tasks; task++) run(context, task, 0);
}
