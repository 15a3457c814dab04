// The whole C API, and the source of the cffi declarations.
//
// Weights are packed once into bytes that the caller owns. A plan fixes the shapes for them, and runs any number of
// times, from any thread, on buffers that the caller owns. Tensors are contiguous, channels-last and aligned to their
// element. The caller checks shapes and ranges; the library checks what only the data can tell.
#ifndef BYTEMILL_H
#define BYTEMILL_H

#ifndef BM_DECLARATIONS_ONLY
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#endif

// ---- Status

typedef enum { BM_OK, BM_INVALID, BM_NO_MEMORY } bm_status;

// Why this thread's last call failed.
const char *bm_last_error(void);

// ---- The machine

typedef enum { BM_PORTABLE, BM_AVX2, BM_AVX512, BM_AVX512VNNI } bm_isa;

// The fastest that this CPU runs. It runs all earlier ones too.
bm_isa bm_best_isa(void);

// The threads, the caller's included, that plans made from now on may use.
void bm_set_threads(int count);

// Caps the threads of this thread's runs; 0 lifts the cap. Returns the former cap.
int bm_limit_threads(int count);

// Sets round-to-nearest with denormals on this thread, and returns the former mode. Runs do this themselves.
uint64_t bm_enter_standard_floats(void);
void bm_leave_standard_floats(uint64_t former);

// ---- Plans

typedef enum { BM_U8, BM_I8, BM_I32, BM_F32, BM_F16, BM_I64 } bm_dtype;

typedef struct bm_plan bm_plan;

typedef struct {
    size_t scratch_bytes;
    size_t plan_bytes;
    double work; // about the multiply-adds, or the elements touched
} bm_plan_cost;

bm_plan_cost bm_plan_get_cost(const bm_plan *plan);

// `scratch` is 64-byte aligned, and need not be kept between runs.
bm_status bm_plan_run(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);

// Runs a plan of one or two inputs on scratch that this thread keeps.
bm_status bm_plan_call(const bm_plan *plan, const void *first, const void *second, void *output);

void bm_plan_destroy(bm_plan *plan);

#endif
