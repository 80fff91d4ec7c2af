#include "fabric/nvme/failure.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

int failure_set(struct failure *failure, enum failure_kind kind, const char *format, ...)
{
    static const int errors[] = {
        [FAILURE_NONE] = -ECANCELED,       [FAILURE_NETWORK] = -ETIMEDOUT,
        [FAILURE_REFUSED] = -ECONNREFUSED, [FAILURE_AUTH] = -EKEYREJECTED,
        [FAILURE_IDENTITY] = -ENXIO,       [FAILURE_PROTOCOL] = -EPROTO,
    };
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(failure->cause.text, sizeof(failure->cause.text), format, arguments);
    va_end(arguments);
    failure->kind = kind;
    failure->cause.error = errors[kind];
    return failure->cause.error;
}
