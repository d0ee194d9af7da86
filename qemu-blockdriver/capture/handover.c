/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The source keeps the series until its checkpoints are stable, or until its
 * lease runs out.  The main thread must not wait for that, since the guest is
 * running here.  So a thread takes the series as a writer, and lets go of it.
 */
#include "qemu/osdep.h"
#include "qemu/thread.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/capture/handover.h"
#include "sbckpt/main-thread.h"

#define RETRY_US (250 * 1000)
#define TIMEOUT_US (300 * G_USEC_PER_SEC)

/* The thread's own, while there is a store. */
static struct {
    sbckpt_store *store;
    char *series;
    void (*done)(void *);
} handover;

static void handover_end(void *unused)
{
    sbckpt_store *store = g_steal_pointer(&handover.store);

    g_free(handover.series);
    handover.done(NULL);
    sbqemu_store_put(store);
}

static void *handover_run(void *unused)
{
    int64_t deadline_us = g_get_monotonic_time() + TIMEOUT_US;
    sbckpt_writer *writer = NULL;

    while (sbckpt_writer_open(handover.store, handover.series, NULL, &writer,
                              NULL) == -EBUSY &&
           g_get_monotonic_time() < deadline_us) {
        g_usleep(RETRY_US);
    }
    sbckpt_writer_close(writer);
    sbqemu_main_post(handover_end, NULL);
    return NULL;
}

void sbqemu_handover_await(SbckptProperties *options, void (*done)(void *))
{
    sbckpt_error error;
    QemuThread thread;

    if (handover.store) {
        return;
    }
    /* A durable disk may have the series, which only a producer can share. */
    if (!sbqemu_drives_are_durable()) {
        handover.store =
            sbqemu_drives_get_store(qapi_SbckptProperties_base(options),
                                    &error);
    }
    if (!handover.store) {
        sbqemu_main_post(done, NULL);
        return;
    }
    handover.series = g_strdup(options->series);
    handover.done = done;
    qemu_thread_create(&thread, "sbckpt-handover", handover_run, NULL,
                       QEMU_THREAD_DETACHED);
}
