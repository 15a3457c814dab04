// Scratch for callers that bring none.
#pragma once

#include <stddef.h>

// At least `bytes`, aligned to a cache line, or NULL. It is this thread's until its next call or its end.
void *bm_thread_scratch(size_t bytes);
