/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The producer's thread waits while a coroutine reads for it, in the drive's
 * AioContext.  The coroutine counts as a request of the device, so a drain
 * waits for it, and none begins in a drained section.  It uses the device's own
 * link: a BlockBackend of ours would keep the node from being deleted.
 */
#include "qemu/osdep.h"
#include "block/aio_task.h"
#include "qemu/coroutine.h"
#include "sbckpt/block/reading.h"
#include "sbckpt/main-thread.h"
#include "system/block-backend.h"

#define REQUESTS_AT_ONCE 16
#define DRAINED_POLL_US 1000
/* A job that waits to be finalized keeps its drive drained. */
#define DRAINED_TIMEOUT_US (10 * G_USEC_PER_SEC)

static const char drained[] = "was held still by a job";

typedef struct Reading {
    SbckptWatch *watch;
    const SbckptRange *ranges;
    size_t count;
    uint64_t *zeros;        /* if these are to be counted instead */
    BlockBackend *blk;
    BdrvChild *link;        /* it is detached only once drained */
    const char *refusal;    /* why it was not started, or NULL */
    int ret;
    QemuSemaphore done;
} Reading;

typedef struct RangeTask {
    AioTask task;
    BdrvChild *link;
    const SbckptRange *range;
} RangeTask;

static int coroutine_fn GRAPH_RDLOCK range_task_run(AioTask *task)
{
    RangeTask *self = container_of(task, RangeTask, task);

    return sbqemu_co_read_range(self->link, self->range);
}

static int coroutine_fn ranges_read(Reading *reading)
{
    AioTaskPool *pool = aio_task_pool_new(REQUESTS_AT_ONCE);
    int ret;

    for (size_t i = 0; i < reading->count; i++) {
        RangeTask *task = g_new(RangeTask, 1);

        *task = (RangeTask) { .task.func = range_task_run,
                              .link = reading->link, &reading->ranges[i] };
        aio_task_pool_start_task(pool, &task->task);
    }
    aio_task_pool_wait_all(pool);
    ret = aio_task_pool_status(pool);
    aio_task_pool_free(pool);
    return ret;
}

static void coroutine_fn reading_run(void *opaque)
{
    Reading *reading = opaque;

    WITH_GRAPH_RDLOCK_GUARD() {
        if (reading->zeros) {
            *reading->zeros = sbqemu_co_count_zeros(reading->link,
                                                    reading->ranges);
        } else {
            reading->ret = ranges_read(reading);
        }
    }
    blk_dec_in_flight(reading->blk);
    qemu_sem_post(&reading->done);
}

/* An inactive node may be opened afresh at any moment, with no drain. */
static const char *refusal(BlockBackend *blk)
{
    if (!blk) {
        return "was removed";
    }
    if (blk_bs(blk)->open_flags & BDRV_O_INACTIVE) {
        return "was handed over";
    }
    return blk_in_drain(blk) ? drained : NULL;
}

static void reading_start(void *opaque)
{
    Reading *reading = opaque;
    BlockBackend *blk = reading->blk = reading->watch->blk;

    reading->refusal = refusal(blk);
    if (reading->refusal) {
        qemu_sem_post(&reading->done);
        return;
    }
    reading->link = (BdrvChild *)blk_root(blk);
    blk_inc_in_flight(blk);
    aio_co_enter(blk_get_aio_context(blk),
                 qemu_coroutine_create(reading_run, reading));
}

static int reading_await(Reading *reading, sbckpt_error *error)
{
    int64_t deadline_us = g_get_monotonic_time() + DRAINED_TIMEOUT_US;

    qemu_sem_init(&reading->done, 0);
    for (;;) {
        sbqemu_main_post(reading_start, reading);
        qemu_sem_wait(&reading->done);
        if (reading->refusal != drained ||
            g_get_monotonic_time() > deadline_us) {
            break;
        }
        g_usleep(DRAINED_POLL_US);
    }
    qemu_sem_destroy(&reading->done);
    if (reading->refusal) {
        return sbqemu_error_setf(error, -ESTALE, "the drive %s before it was "
                                 "read", reading->refusal);
    }
    return reading->ret == 0 ? 0 :
           sbqemu_error_setf(error, -EIO, "cannot read the drive: %s",
                             strerror(-reading->ret));
}

int sbqemu_watch_read(void *watch, const SbckptRange *ranges,
                      size_t count, sbckpt_error *error)
{
    return reading_await(&(Reading) { watch, ranges, count }, error);
}

int sbqemu_watch_find_zeros(void *watch, SbckptRange *range,
                            sbckpt_error *error)
{
    uint64_t zeros = 0;
    int ret = reading_await(&(Reading) { watch, range, 1, &zeros }, error);

    range->length_bytes = zeros;
    return ret;
}
