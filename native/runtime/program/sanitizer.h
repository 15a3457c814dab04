// To AddressSanitizer the arena is one allocation, so a step could overrun its output into another tensor unseen.
// In a sanitized build, a run therefore forbids all of the arena but what the current step was given.
#pragma once

#include <stddef.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

enum { BM_SANITIZED = 1, BM_RED_ZONE_BYTES = 64 }; // after each span, as a step's output may lie next to its input

static inline void bm_forbid(const void *start, size_t bytes) { ASAN_POISON_MEMORY_REGION(start, bytes); }
static inline void bm_allow(const void *start, size_t bytes) { ASAN_UNPOISON_MEMORY_REGION(start, bytes); }
#else
enum { BM_SANITIZED = 0, BM_RED_ZONE_BYTES = 0 };

static inline void bm_forbid(const void *start, size_t bytes) { (void)start, (void)bytes; }
static inline void bm_allow(const void *start, size_t bytes) { (void)start, (void)bytes; }
#endif
