/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opening, starting, tuning and closing a producer. */
#include "capture/producer.h"

#include <stdio.h>

#include "util/error.h"

#define DEFAULT_MEMORY_BYTES (512 * SB_MIB)
#define MEMORY_BYTES_MIN (32 * SB_MIB)

static int load_options(sbckpt_producer *producer, const sbckpt_producer_options *theirs,
                        sbckpt_error *error)
{
    sbckpt_producer_options *options = &producer->options;
    const sbckpt_host *host = &producer->host;
    SB_TRY(sb_options_load(options, sizeof(*options), theirs, error));
    SB_TRY(sb_options_load(&producer->host, sizeof(*host), options->host, error));
    options->host = host;
    if (!options->pager || !host->begin || !host->end || !host->log_read || !host->pause ||
        !host->save || !host->resume)
        return sb_fail(error, -EINVAL, "a producer needs a pager, and a host with its callbacks");
    if (options->memory_bytes == 0)
        options->memory_bytes = DEFAULT_MEMORY_BYTES;
    if (options->memory_bytes < MEMORY_BYTES_MIN)
        return sb_fail(error, -EINVAL, "memory= must be at least %" PRIu64 "M",
                       MEMORY_BYTES_MIN / SB_MIB);
    producer->status.interval_ns = options->interval_ns;
    return 0;
}

/* Of the memory, an eighth is left for bitmaps, buffers, stacks and the store's caches. */
static int components_open(sbckpt_producer *producer, sbckpt_error *error)
{
    const sbckpt_producer_options *options = &producer->options;
    const sbckpt_host *host = &producer->host;
    sb_dirty_log log = {host->log_sync, host->log_read, host->log_done, options->opaque};
    SB_TRY(sb_memory_new(log, options->pager, options->memory_bytes / 8 * 3, &producer->stopping,
                         &producer->memory, error));
    sbckpt_writer_options writer_options = SBCKPT_INIT(
        sbckpt_writer_options, .codec = options->codec, .memory_bytes = options->memory_bytes / 2);
    sb_writer_mode mode = {.shares_series = true, .announces = true, .spills = true};
    SB_TRY(sb_writer_open(producer->store, producer->series, &writer_options, mode,
                          &producer->writer, error));
    return sb_retention_start(producer->store, producer->series, options->keep_last,
                              options->keep_within_ns, &producer->retention, error);
}

static void producer_free(sbckpt_producer *producer)
{
    sb_drives_clear(&producer->drives);
    sbckpt_writer_close(producer->writer);
    if (producer->loss.code == 0) /* else the store is likely away */
        sb_retention_finish(producer->retention);
    sb_retention_free(producer->retention);
    sb_memory_free(producer->memory);
    sb_inventory_clear(&producer->written);
    free(producer);
}

int sbckpt_producer_open(sbckpt_store *store, const char *series,
                         const sbckpt_producer_options *options, sbckpt_producer **result,
                         sbckpt_error *error)
{
    SB_TRY(sbckpt_series_name_check(series, error));
    sbckpt_producer *producer = malloc(sizeof(*producer));
    if (!producer)
        return sb_fail_memory(error);
    *producer = (sbckpt_producer){
        .store = store, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    snprintf(producer->series, sizeof(producer->series), "%s", series);
    int status = load_options(producer, options, error);
    if (status == 0)
        status = components_open(producer, error);
    if (status == 0)
        *result = producer;
    else
        producer_free(producer);
    return status;
}

static int check_origin(sbckpt_producer *producer, sbckpt_error *error)
{
    const sbckpt_snapshot *origin = sb_pager_origin(producer->options.pager);
    const sbckpt_info *info = origin ? sbckpt_snapshot_get_info(origin) : NULL;
    if (info && sbckpt_snapshot_get_store(origin) != producer->store)
        return sb_fail(error, -EINVAL, "%s must be in the store of %s, which was restored",
                       producer->series, info->id);

    sbckpt_series_info series = sb_writer_series(producer->writer);
    if (series.latest == 0 || producer->options.append ||
        (info && sb_writer_owns(producer->writer, origin) &&
         info->number == series.latest_checkpoint))
        return 0;
    return sb_fail(
        error, -EEXIST,
        "the series %s exists, and this guest was not restored from its newest "
        "checkpoint; choose another name, or give append=on (--append to \"cpstore restore\")",
        producer->series);
}

int sbckpt_producer_start(sbckpt_producer *producer, sbckpt_error *error)
{
    SB_TRY(check_origin(producer, error));
    SB_LOCKED(&producer->lock);
    if (producer->started || producer->stopping)
        return sb_fail(error, -EINVAL, "%s: a producer starts only once", producer->series);
    producer->pace.due_ns = sb_now_ns() + producer->status.interval_ns;
    SB_TRY(sb_thread_start(&producer->thread, "sbckpt-capture", sb_schedule_run, producer, error));
    producer->started = producer->is_busy = true;
    return 0;
}

void sbckpt_producer_set_interval(sbckpt_producer *producer, uint64_t interval_ns)
{
    SB_LOCKED(&producer->lock);
    uint64_t now_ns = sb_now_ns(), old_ns = producer->status.interval_ns;
    uint64_t since_ns = old_ns ? producer->pace.due_ns - old_ns : now_ns;
    producer->pace.due_ns = sb_max(since_ns + interval_ns, now_ns);
    producer->pace.late_in_a_row = 0;
    producer->status.interval_ns = interval_ns;
    producer->status.throttled = false;
    pthread_cond_broadcast(&producer->changed);
}

void sbckpt_producer_get_status(sbckpt_producer *producer, sbckpt_producer_status *status)
{
    sb_backlog backlog = sb_writer_backlog(producer->writer);
    SB_LOCKED(&producer->lock);
    producer->status.backlog_bytes = backlog.memory_bytes + backlog.spilled_bytes;
    producer->status.backlog_spilled_bytes = backlog.spilled_bytes;
    sb_status_store(status, &producer->status, sizeof(producer->status));
}

/* Returns whether there is a thread to see it through. */
static bool ask_to_stop(sbckpt_producer *producer, void (*on_stopped)(void *), void *opaque)
{
    SB_LOCKED(&producer->lock);
    if (!producer->stopping) {
        producer->on_stopped = on_stopped;
        producer->stopped_opaque = opaque;
        producer->stopping = true;
        pthread_cond_broadcast(&producer->changed);
    }
    return producer->started;
}

void sbckpt_producer_stop(sbckpt_producer *producer, void (*on_stopped)(void *opaque), void *opaque)
{
    if (!ask_to_stop(producer, on_stopped, opaque) && on_stopped)
        on_stopped(opaque);
}

int sbckpt_producer_close(sbckpt_producer *producer, sbckpt_error *error)
{
    if (!producer)
        return 0;
    if (ask_to_stop(producer, NULL, NULL))
        pthread_join(producer->thread, NULL);
    int result = producer->loss.code == 0 ? 0 : sb_fail_with(error, &producer->loss);
    if (producer->first_number != 0)
        producer->options.pager->was_captured = true;
    producer_free(producer);
    return result;
}
