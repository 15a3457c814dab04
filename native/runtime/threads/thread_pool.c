#include "runtime/threads/thread_pool.h"

#include "bytemill.h"
#include "runtime/threads/teams.h"

enum { CYCLES_PER_THREAD = 12000 }; // less than this gains nothing over the cost of handing it over

static bm_thread_pool pool;
static _Thread_local struct {
    bm_team *team;
    int limit;
    bm_loop *diverted;
} caller;

static void reset_pool(void) { bm_reset_pool(&pool); }

__attribute__((constructor)) static void set_up_pool(void) {
    reset_pool();
    bm_set_threads(1);
    pthread_atfork(NULL, NULL, reset_pool);
}

void bm_set_threads(int count) { pool.width = bm_clamp(count, 1, BM_MAX_THREADS); }

int bm_limit_threads(int count) {
    int former = caller.limit;
    caller.limit = count;
    return former;
}

void bm_divert_loops(bm_loop *loop) { caller.diverted = loop; }

int bm_threads_for(double cycles) {
    int most = pool.width;
    double wanted = cycles / CYCLES_PER_THREAD;
    return wanted >= most ? most : bm_max(wanted, 1);
}

void bm_parallel_for(int64_t tasks, int threads, bm_task run, const void *context) {
    threads = bm_min(threads, tasks);
    if (threads <= 1)
        for (int64_t task = 0; task < tasks; task++) run(context, task, 0);
    else if (caller.diverted)
        caller.diverted(tasks, threads, run, context);
    else // a caller that is limited to one thread still takes a CPU from the others
        bm_run_in_team(&pool, &caller.team, tasks, caller.limit > 0 ? bm_min(threads, caller.limit) : threads, run,
                       context);
}

void bm_release_threads(void) {
    if (caller.team) bm_disband(caller.team);
    caller.team = NULL;
}
