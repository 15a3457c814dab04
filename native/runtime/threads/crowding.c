#include "runtime/threads/crowding.h"

#include "base/compiler.h"

#include <stdbool.h>

enum {
    MILLISECOND = 1000000,
    MOST_DEBT = 2 * MILLISECOND, // interrupts and brief wake-ups stay below this, and lost time slices soon pass it
    TRIAL = 100 * MILLISECOND,   // how long a thread that comes back is on trial: the usual period of a CPU quota
    // A time slice can be as short as a millisecond. The first one lost must end the trial of one more thread, which a
    // crowded machine repeats for ever, or many calls are delayed.
    MOST_DEBT_ON_TRIAL = MILLISECOND / 2,
    // Many threads meet many interrupts. Stalls of less than this part of the time are not for want of a CPU.
    NOISE = 16,
    FIRST_PAUSE = 16 * MILLISECOND,    // also between the steps in which threads come back, of which 256 take eight
    LONGEST_PAUSE = 850 * MILLISECOND, // a failed trial delays a call or two, so as long as the second allows
};

int bm_threads_allowed(bm_crowding *crowding, int wanted, int64_t now) {
    if (!crowding->pause) return wanted;
    for (; crowding->limit < wanted && now >= crowding->retry_at; crowding->retry_at += FIRST_PAUSE) {
        crowding->limit = bm_min(2 * crowding->limit - crowding->proven + 1, wanted);
        crowding->trial = TRIAL;
    }
    return bm_min(crowding->limit, wanted);
}

void bm_count_loop(bm_crowding *crowding, int threads, int64_t elapsed, int64_t stalled, int64_t now) {
    const int64_t working = bm_max(elapsed - stalled, 0);
    const int on_trial = crowding->trial > 0 ? threads - crowding->proven : 0;
    // At best, the last of n threads saves 1 / (n - 1) of the time. Real loops gain about half of that.
    crowding->debt = bm_max(crowding->debt + stalled - working / bm_min(2 * (threads - 1), NOISE), 0);
    if (crowding->debt <= (on_trial == 1 ? MOST_DEBT_ON_TRIAL : MOST_DEBT)) {
        crowding->trial = bm_max(crowding->trial - working, 0);
        if (!crowding->trial) crowding->proven = crowding->limit;
        return;
    }
    // A failed trial takes back the last step, and any earlier ones stay on trial.
    const bool failed = on_trial > 0;
    const int proven = failed ? crowding->proven : threads - 1, kept = failed ? on_trial / 2 : 0;
    const int64_t pause = failed ? bm_min(4 * crowding->pause, LONGEST_PAUSE) : FIRST_PAUSE;
    *crowding =
        (bm_crowding){proven + kept, proven, .trial = kept ? TRIAL : 0, .pause = pause, .retry_at = now + pause};
}
