#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message[320];

const char *bm_last_error(void) { return message; }

bm_status bm_fail(bm_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return status;
}
