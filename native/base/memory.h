// Scratch memory for a plan that is run alone, as a public layer's is. A network's steps get theirs from its arena.
#pragma once

#include <stddef.h>

// At least `bytes`, aligned to a cache line, or NULL. It is this thread's until its next call or its end.
void *bm_thread_scratch(size_t bytes);
