// How packing, planning and runs report a failure. The message is for the user, and is kept for each thread until
// Python reads it with bm_last_error.
#pragma once

#include "bytemill.h"

// Records the message and returns `status`.
bm_status bm_fail(bm_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
