// Runs a network's loops as many threads would, on one. Each imagined thread has a clock. The one whose clock is
// earliest takes a task as the pool's threads do, and runs it for real on its own scratch, and the task's CPU time is
// added to its clock. Times are in nanoseconds.
#include "runtime/threads/stall_watch.h"
#include "runtime/threads/teams.h"

#include <stdlib.h>

// A hand-over between two threads moves about six cache lines, one after the other. Further threads queue for one line
// to enter a loop, and again to leave it. Turning to another thread's range moves two.
enum { LINES_IN_A_HAND_OVER = 6, LINES_IN_A_THEFT = 2 };
enum { SHORT_TASK = 100000 };

typedef struct {
    double before, span, work; // the time since the last loop, this one's on all its threads, and that of its tasks
} loop_times;

static loop_times *times;
static int64_t loops, room, last_reading, reading_cost, lost_so_far;
static double hand_over;

// The time since the last call, less any for which another process had the CPU. Finding that out takes a system call,
// which would disturb a short task, and a short task has lost no time slice.
static double lap(void) {
    const int64_t now = bm_nanoseconds();
    int64_t taken = now - last_reading - reading_cost;
    if (taken > SHORT_TASK) {
        const int64_t lost = now - bm_read_clock(CLOCK_THREAD_CPUTIME_ID);
        taken -= lost - lost_so_far, lost_so_far = lost;
    }
    last_reading = bm_nanoseconds();
    return bm_max(taken, 0);
}

// Real threads do not evict each other's data from their cores' caches. So each runs three quarters of its own range in
// one go, before any could have come to help it.
static int next_thread(bm_task_range *ranges, int64_t tasks, int threads, const int *from, const double *clocks) {
    int next = -1;
    for (int i = 0; i < threads; i++) {
        if (ranges[i].end - ranges[i].next > bm_divide_up(tasks, 4 * threads)) return i;
        if (from[i] >= 0 && (next < 0 || clocks[i] < clocks[next])) next = i;
    }
    return next;
}

void replay_loop(int64_t tasks, int threads, bm_task run, const void *context) {
    loop_times loop = {.before = lap()};
    const double line = hand_over / LINES_IN_A_HAND_OVER;
    bm_task_range ranges[threads];
    bm_range_bits left;
    double clocks[threads];
    int from[threads];
    bm_fill_ranges(ranges, &left, tasks, threads);
    for (int i = 0; i < threads; i++) from[i] = i, clocks[i] = i ? hand_over / 2 + (i - 1) * line : 0;
    for (int working = threads; working;) {
        const int next = next_thread(ranges, tasks, threads, from, clocks);
        const int former = from[next];
        const int64_t task = bm_take_task(ranges, &left, &from[next]);
        if (task < 0) {
            loop.span = line + (clocks[next] > loop.span ? clocks[next] : loop.span), working--;
            continue;
        }
        lap();
        run(context, task, next);
        const double taken = lap();
        loop.work += taken, clocks[next] += taken + (from[next] != former) * LINES_IN_A_THEFT * line;
    }
    loop.span += hand_over / 2 - line;
    if (loops < room - 1) times[loops++] = loop;
    lap();
}

void start_replay(double hand_over_time, loop_times *log, int64_t log_room) {
    enum { READINGS = 200 };
    hand_over = hand_over_time, times = log, room = log_room, loops = reading_cost = 0;
    lost_so_far = bm_nanoseconds() - bm_read_clock(CLOCK_THREAD_CPUTIME_ID);
    lap();
    double least = 1e9;
    for (int i = 0; i < READINGS; i++) {
        const double taken = lap();
        if (taken < least) least = taken;
    }
    reading_cost = least;
}

// Returns the entries in the log. The last is for the time after the last loop.
int end_replay(void) {
    times[loops] = (loop_times){.before = lap()};
    return loops + 1;
}

// ---- The real cost of a hand-over

enum { TASK_TIME = 5000 };

static void wait_a_while(const void *context, int64_t task, int worker) {
    for (const int64_t end = bm_nanoseconds() + TASK_TIME; bm_nanoseconds() < end;) continue;
    (void)context, (void)task, (void)worker;
}

// What loops of two equal tasks on two threads take beyond one of those tasks. Returns how many of `tries` were shared.
int time_hand_overs(double *extra, int tries) {
    int shared = 0;
    for (int i = 0; i < tries; i++) {
        const int64_t start = bm_nanoseconds();
        wait_a_while(NULL, 0, 0);
        const int64_t middle = bm_nanoseconds();
        bm_parallel_for(2, 2, wait_a_while, NULL);
        extra[shared] = bm_nanoseconds() - middle - (middle - start);
        shared += extra[shared] < 0.8 * TASK_TIME;
    }
    bm_release_threads();
    return shared;
}
