#include "runtime/threads/crowding.h"

#include "base/compiler.h"

enum {
    MILLISECOND = 1000000,
    MOST_DEBT = 2 * MILLISECOND, // interrupts and brief wake-ups stay below this, and lost time slices soon pass it
    TRIAL = 100 * MILLISECOND,   // how long a thread that comes back is on trial: the usual period of a CPU quota
    // A time slice can be as short as a millisecond. The first one lost must end a trial, or many calls are delayed.
    MOST_DEBT_ON_TRIAL = MILLISECOND / 2,
    FIRST_PAUSE = 16 * MILLISECOND,
    LONGEST_PAUSE = 2000 * MILLISECOND, // a failed trial delays a call or two, which must stay out of the p99
};

int bm_threads_allowed(bm_crowding *crowding, int wanted, int64_t now) {
    if (!crowding->pause) crowding->limit = bm_max(crowding->limit, wanted);
    if (wanted <= crowding->limit) return wanted;
    if (now >= crowding->retry_at && crowding->trial <= 0) {
        crowding->limit++;
        crowding->trial = TRIAL;
    }
    return crowding->limit;
}

void bm_count_loop(bm_crowding *crowding, int threads, int64_t elapsed, int64_t stalled, int64_t now) {
    const int64_t working = bm_max(elapsed - stalled, 0);
    // At best, the last of n threads saves 1 / (n - 1) of the time. Real loops gain about half of that.
    crowding->debt = bm_max(crowding->debt + stalled - working / (2 * (threads - 1)), 0);
    if (crowding->debt <= (crowding->trial > 0 ? MOST_DEBT_ON_TRIAL : MOST_DEBT)) {
        crowding->trial = bm_max(crowding->trial - working, 0);
        return;
    }
    const int64_t pause = crowding->trial > 0 ? bm_min(4 * crowding->pause, LONGEST_PAUSE) : FIRST_PAUSE;
    *crowding = (bm_crowding){.limit = crowding->limit - 1, .pause = pause, .retry_at = now + pause};
}
