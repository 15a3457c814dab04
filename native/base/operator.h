// What most plans share: making the plan, cutting the work into tasks, and handing out scratch.
//
// An operator counts its work in units that do not depend on each other, such as rows or pixels, and gives a function
// that computes any run of them. With 100 rows and work enough for 2 threads, there are 8 tasks of 12 or 13 rows.
#pragma once

#include "base/compiler.h"
#include "base/status.h"
#include "simd/isa.h"

#include <stdatomic.h>

// One task of one run.
typedef struct {
    const void *const *inputs;
    void *output;
    void *scratch, *thread_scratch; // the first is the same for all tasks. Both start at a cache line
    int64_t first, end;             // its units
    int64_t number, count;          // its place among the run's tasks
    atomic_bool *refused;           // for the task to set if it meets a bad input
} bm_op_task;

typedef void bm_op_function(const void *fields, const bm_op_task *task);

// Each function gets the plan's copy of the operator's own fields. All but `task` and `unit` run on the calling thread.
typedef struct {
    bm_status (*start)(const void *fields, const bm_op_task *call); // all there is, if the work cannot be shared
    bm_op_function *task, *finish;
    void (*unit)(const void *fields, const bm_op_task *task, int64_t unit); // in place of `task`, if units are large
    // Names the bad input once a task has refused one, and takes the place of the tasks' checks if there are no units.
    bm_status (*check)(const void *fields, const bm_op_task *call);
    int64_t units;
    double cycles; // about one thread's time for all the units, which decides the number of threads
    double work;   // as in bm_plan_cost
    size_t scratch_bytes, thread_scratch_bytes;
    bool one_task_per_thread; // for work so even that more tasks would only add hand-overs
} bm_operator;

// Copies `op` and the `bytes` of `fields` into a new plan.
bm_status bm_plan_operator(const bm_operator *op, const void *fields, size_t bytes, bm_plan **created);

// Heads the body of a planner of bytemill.h, with the parameters `isa`, `options` and `created`. In a file that is
// compiled for each instruction set, the body that runs is that of `isa`, so the plan calls its kernel directly.
#define BM_PLANNER_HEAD_(name, type)                                                                                   \
    bm_status name(__attribute__((unused)) bm_isa isa, const type *options, bm_plan **created)
#ifndef BM_ISA
#define BM_PLANNER(name, type) BM_PLANNER_HEAD_(name, type)
#elif BM_ISA_NUMBER
#define BM_PLANNER(name, type) BM_PLANNER_HEAD_(BM_FOR_THIS_ISA(name), type)
#else // every build has the portable set, which therefore holds the choice
#define BM_PLANNER(name, type)                                                                                         \
    BM_DECLARE_KERNELS(__typeof__(name), name);                                                                        \
    BM_PLANNER_HEAD_(name, type) { return BM_PICK_KERNELS(name, isa)(isa, options, created); }                         \
    BM_PLANNER_HEAD_(BM_FOR_THIS_ISA(name), type)
#endif
