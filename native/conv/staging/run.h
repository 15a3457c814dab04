// The run-time half of regions.h: stages each region's input, and hands the region to the operator's function.
#pragma once

#include "conv/staging/regions.h"

bm_status bm_run_regions(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);

// The same, with `shared` in each region.
bm_status bm_run_regions_sharing(const bm_region_plan *plan, const void *const *inputs, void *output, void *scratch,
                                 const void *shared);
