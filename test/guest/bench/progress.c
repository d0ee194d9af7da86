// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The reporter has real-time priority, so the workload cannot make it late; only the guest's
 * kernel and the host can. QEMU stops every clock of the guest in a pause, so what it sees are the
 * stalls outside pauses: faults, held locks and late timers.
 *
 * Where a timer or the console is very slow, as under nested KVM, that priority would starve the
 * workload. The reporter then sleeps longer.
 */
#include "work.h"

#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

enum {
    NAP_US = 2000,
    REPORT_US = 25000,
    NAP_PER_CPU_TIME = 5
};

static atomic_uint_fast64_t units;

static uint64_t clock_us(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* Naps until a report is due, counting in `naps`. Returns how late the latest waking was. */
static uint64_t naps_take(uint64_t nap_us, uint64_t *woke_us, uint64_t *naps)
{
    uint64_t start_us = *woke_us, gap_us = 0;

    do {
        uint64_t due_us = *woke_us + nap_us;

        usleep((useconds_t)nap_us);
        *woke_us = clock_us(CLOCK_MONOTONIC);
        if (*woke_us > due_us + gap_us) {
            gap_us = *woke_us - due_us;
        }
        ++*naps;
    } while (*woke_us - start_us < REPORT_US);
    return gap_us;
}

static void *report(void *unused)
{
    uint64_t woke_us = clock_us(CLOCK_MONOTONIC), nap_us = NAP_US, naps = 0;

    for (;;) {
        uint64_t gap_us = naps_take(nap_us, &woke_us, &naps);

        printf("work %" PRIuFAST64 " %" PRIu64 "\n", atomic_load(&units), gap_us);

        uint64_t cost_us = clock_us(CLOCK_THREAD_CPUTIME_ID) / naps;

        nap_us = MAX(NAP_US, NAP_PER_CPU_TIME * cost_us);
    }
    return unused;
}

void progress_start(void)
{
    pthread_t thread;
    struct sched_param priority = {.sched_priority = 1};

    if (pthread_create(&thread, NULL, report, NULL) != 0 ||
        pthread_setschedparam(thread, SCHED_FIFO, &priority) != 0) {
        errx(1, "cannot start a real-time thread");
    }
}

void progress_count(void)
{
    atomic_fetch_add(&units, 1);
}
