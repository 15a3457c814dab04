// Runs a bm_box_plan: stages each box's input, and hands the box to the operator.
#pragma once

#include "staging/regions.h"

bm_status bm_run_boxes(const bm_plan *plan, const void *const *inputs, void *output, void *scratch);
