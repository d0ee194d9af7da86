// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * The reporter has real-time priority, so the workload cannot make it late; only the guest's
 * kernel and the host can. QEMU stops every clock of the guest in a pause, so what it sees are the
 * stalls outside pauses: faults, held locks and late timers.
 */
#include "work.h"

#include <err.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum {
    NAP_US = 2000,
    REPORT_US = 25000
};

static atomic_uint_fast64_t units;

static uint64_t now_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

static void *report(void *unused)
{
    uint64_t woke_us = now_us(), reported_us = woke_us, gap_us = 0;

    for (;;) {
        uint64_t due_us = woke_us + NAP_US;

        usleep(NAP_US);
        woke_us = now_us();
        if (woke_us > due_us + gap_us) {
            gap_us = woke_us - due_us;
        }
        if (woke_us - reported_us >= REPORT_US) {
            printf("work %" PRIuFAST64 " %" PRIu64 "\n", atomic_load(&units), gap_us);
            reported_us = woke_us;
            gap_us = 0;
        }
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
