// The run-time half of regions.h: stages each region's input, and hands the region to the operator's function.
#pragma once

#include "staging/regions.h"

bm_status bm_run_regions(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);
