#include "base/memory.h"

#include "base/compiler.h"
#include "bytemill.h"

#include <pthread.h>
#include <stdlib.h>

// Scratch above this size goes back to the system as soon as a smaller call follows.
enum { KEPT_BYTES = 8 << 20 };

static _Thread_local void *scratch;
static _Thread_local size_t capacity;
static pthread_key_t owner;

__attribute__((constructor)) static void free_scratch_with_its_thread(void) { pthread_key_create(&owner, free); }

void *bm_thread_scratch(size_t bytes) {
    if (scratch && bytes <= capacity && (capacity <= KEPT_BYTES || bytes > KEPT_BYTES)) return scratch;
    free(scratch);
    capacity = bm_round_up(bytes + 1, BM_CACHE_LINE);
    scratch = aligned_alloc(BM_CACHE_LINE, capacity);
    pthread_setspecific(owner, scratch);
    return scratch;
}

int bm_bytes_to_alignment(const void *address) { return -(uintptr_t)address % BM_CACHE_LINE; }
