// Computes any run of a map's elements, for the map's own plan and for the plans that consume its result at once.
#pragma once

#include "ops/map/map.h"

typedef struct {
    const bm_map *map;
    void (*run_flat)(const bm_map *map, const void *const *inputs, void *output, int64_t count, void *slots);
    int64_t rows, width, chunk_rows, elements;
    size_t scratch_bytes; // for each thread, in whole cache lines
    double effort;        // about the time for one element, in sixteenths of a cycle
} bm_map_runner;

// The runner points into `map`.
bm_status bm_map_prepare(bm_map_runner *runner, bm_isa isa, const bm_map *map);

// Writes `count` elements to `output`, starting with the one at position `first` of the whole result.
void bm_map_run_range(const bm_map_runner *runner, const void *const *inputs, int64_t first, int64_t count,
                      uint8_t *output, uint8_t *scratch);
