// The first part of binding a program to a new shape: every size follows from the free axes, and every guard is
// checked.
#pragma once

#include "bytemill.h"

// Writes the result of operation i to slots[i]. False if a guard fails, or if a result is not what Python would give:
// an overflow, a division by zero, or a real that is not finite. Call it in the standard float mode.
bool bm_compute_sizes(const bm_size_operation *operations, int count, const int64_t *axes, bm_value *slots);
