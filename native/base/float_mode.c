// Another library in the process may have changed the rounding mode, or set denormals to flush to zero. Our results
// must not depend on that, so each call sets the standard mode and then restores the caller's.
#include "bytemill.h"

#if defined(__x86_64__)
#include <xmmintrin.h>

enum { STANDARD_MODE = 0x1f80, EXCEPTION_FLAGS = 0x3f };
static uint64_t get_mode(void) { return _mm_getcsr() & ~EXCEPTION_FLAGS; }
static void set_mode(uint64_t mode) { _mm_setcsr(mode); }
#elif defined(__aarch64__)
enum { STANDARD_MODE = 0 };
static uint64_t get_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#include <fenv.h>

enum { STANDARD_MODE = FE_TONEAREST };
static uint64_t get_mode(void) { return fegetround(); }
static void set_mode(uint64_t mode) { fesetround(mode); }
#endif

uint64_t bm_enter_standard_floats(void) {
    uint64_t former = get_mode();
    if (former != STANDARD_MODE) set_mode(STANDARD_MODE);
    return former;
}

void bm_leave_standard_floats(uint64_t former) {
    if (former != STANDARD_MODE) set_mode(former);
}
