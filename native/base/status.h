// Failures carry a message for the user, kept per thread.
#pragma once

#include "bytemill.h"

// Records the message and returns `status`.
bm_status bm_fail(bm_status status, const char *format, ...) __attribute__((format(printf, 2, 3)));
