// How real pools deal out their threads, on an injected clock: it is compiled with -Dclock_gettime=injected_clock.
// It prints the threads that each caller gets in some situations, and the milliseconds that a pool takes to recover.
#include "runtime/threads/teams.h"

#include <stdio.h>

enum { MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };

static _Atomic int64_t now = SECOND, cpu_time;
static atomic_bool stalls;

// Each reading takes a moment, so that spinning ends. While threads stall, their CPU time barely moves. Otherwise it
// stands still, which tells the pool nothing.
int injected_clock(clockid_t clock, struct timespec *time) {
    const int64_t value = clock == CLOCK_MONOTONIC ? (now += 2000) : (cpu_time += stalls);
    *time = (struct timespec){value / SECOND, value % SECOND};
    return 0;
}

static void meet(const void *barrier, int64_t task, int worker) { pthread_barrier_wait((pthread_barrier_t *)barrier); }

static void take_time(const void *context, int64_t task, int worker) {
    if (!task) now += 5 * MILLISECOND;
}

// Runs a loop that wants so many threads, and returns how many the caller has been dealt.
static int ask(bm_thread_pool *pool, bm_team **team, int wanted) {
    bm_run_in_team(pool, team, wanted, wanted, take_time, NULL);
    const bm_crew crew = (*team)->dealt;
    return crew.count + 1;
}

// The same, after a loop that ends only if that many threads are inside it at once.
static int prove(bm_thread_pool *pool, bm_team **team, int wanted) {
    const int threads = ask(pool, team, wanted);
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, threads);
    bm_run_in_team(pool, team, threads, threads, meet, &barrier);
    return threads;
}

static void share(bm_thread_pool *pool, const char *name, int callers, const int *wanted) {
    bm_team *teams[BM_MAX_THREADS] = {0};
    for (int i = 0; i < callers; i++) ask(pool, &teams[i], wanted[i]);
    printf("%s:", name);
    for (int i = 0; i < callers; i++) printf(" %d", prove(pool, &teams[i], wanted[i]));
    for (int i = 0; i < callers - 1; i++) bm_disband(teams[i]);
    printf(" then %d\n", prove(pool, &teams[callers - 1], wanted[callers - 1]));
    bm_disband(teams[callers - 1]);
}

int main(void) {
    static bm_thread_pool small = {.width = 16}, large = {.width = 64};
    bm_reset_pool(&small), bm_reset_pool(&large);

    bm_team *team = NULL;
    stalls = true;
    while (now < 5 * (int64_t)SECOND) ask(&large, &team, 64);
    // The stalls end at the worst time: just after a trial has failed, when the longest pause starts.
    while (ask(&large, &team, 64) == 1) continue;
    while (ask(&large, &team, 64) > 1) continue;
    stalls = false;
    const int64_t last_stall = now;
    printf("stalled: %d\n", ask(&large, &team, 64));
    while (ask(&large, &team, 64) < 64 && now < last_stall + 10 * (int64_t)SECOND) continue;
    printf("milliseconds: %d\n", (int)((now - last_stall) / MILLISECOND));
    printf("recovered: %d\n", prove(&large, &team, 64));

    // The large pool's caller is still at work, and takes nothing from the small pool.
    share(&small, "two", 2, (int[]){16, 16});
    share(&small, "three", 3, (int[]){16, 16, 16});
    share(&small, "unequal", 3, (int[]){1, 3, 16});
    share(&small, "too many", 17, (int[]){2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 16});
}
