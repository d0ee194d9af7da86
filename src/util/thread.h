/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Clocks, locks and threads. Deadlines are on the monotonic clock. */
#ifndef SB_UTIL_THREAD_H
#define SB_UTIL_THREAD_H

#include <pthread.h>
#include <stdatomic.h>

#include "util/base.h"

#define SB_MILLISECOND UINT64_C(1000000)
#define SB_SECOND UINT64_C(1000000000)

uint64_t sb_now_ns(void);
int64_t sb_wall_ns(void);

static inline void sb_unlock_pointer(pthread_mutex_t **mutex)
{
    pthread_mutex_unlock(*mutex);
}

static inline pthread_mutex_t *sb_lock(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    return mutex;
}

/* Holds a mutex until the end of the enclosing block. */
#define SB_LOCKED(mutex)                                                                           \
    SB_CLEANUP(sb_unlock_pointer) __attribute__((unused)) pthread_mutex_t *held_ = sb_lock(mutex)

/* Returns false once the deadline has passed. */
bool sb_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline_ns);

/* The thread takes no signals: they belong to the program. `name` has up to 15 characters. */
int sb_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *opaque,
                    sbckpt_error *error);

/* The CPUs that this process may use. */
unsigned sb_cpu_count(void);

/* Wakes one sleeper early. A ring with nobody asleep ends the next sleep. */
typedef struct sb_bell {
    pthread_mutex_t lock;
    pthread_cond_t rang;
    bool pending;
} sb_bell;

#define SB_BELL_INIT ((sb_bell){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false})

void sb_bell_ring(void *bell);
/* Returns whether it rang. */
bool sb_bell_sleep(sb_bell *bell, uint64_t duration_ns);

/* A thread that calls `tick` after every `period_ns` of sleep, and when its bell rings. */
typedef struct sb_ticker {
    sb_bell bell;
    pthread_t thread;
    void (*tick)(void *opaque);
    void *opaque;
    uint64_t period_ns;
    atomic_bool running;
} sb_ticker;

int sb_ticker_start(sb_ticker *ticker, const char *name, uint64_t period_ns, void (*tick)(void *),
                    void *opaque, sbckpt_error *error);
/* Waits for a tick in progress. Accepts a zeroed ticker. */
void sb_ticker_stop(sb_ticker *ticker);

#endif
