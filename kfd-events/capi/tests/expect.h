// Assertions that NDEBUG cannot switch off.

#ifndef EXPECT_H
#define EXPECT_H

#include <stdio.h>
#include <stdlib.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition);               \
            exit(EXIT_FAILURE);                                                                    \
        }                                                                                          \
    } while (0)

#define EXPECT_OK(call) EXPECT((call) == KFD_EVENTS_OK)

// The call fails with KFD_EVENTS_ERROR_<error>, and the message holds `words`.
#define EXPECT_ERROR(call, error, words)                                                           \
    EXPECT((call) == KFD_EVENTS_ERROR_##error && strstr(kfd_events_last_error(), words))

#endif
