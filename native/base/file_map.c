// Maps packed weights from the cache folder.
#include "bytemill.h"

#include <sys/mman.h>

#ifndef MAP_POPULATE
#define MAP_POPULATE 0
#endif

void *bm_file_map(int descriptor, size_t bytes) {
    void *address = mmap(NULL, bytes, PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, 0);
    return address == MAP_FAILED ? NULL : address;
}

void bm_file_unmap(void *address, size_t bytes) { munmap(address, bytes); }
