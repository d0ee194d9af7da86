/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The producer's thread: which snapshot comes next, and when. */
#include "capture/producer.h"
#include "reader/snapshot.h"
#include "util/error.h"

/* Timed checkpoints wait while the store is further behind than these. */
#define BACKLOG_COMMITS_MAX 64
#define BACKLOG_SPILLED_SHARE 4 /* times the memory option */

#define RECHECK_NS (20 * SB_MILLISECOND)
#define JITTER_NS (20 * SB_MILLISECOND)
#define LATE_IN_A_ROW 10
#define OVERDUE_NS (2 * SB_SECOND)
#define WARNING_PERIOD_NS (60 * SB_SECOND)

/*
 * Tells the writer of the restored snapshot's pages, so that one that the guest has only moved is
 * not stored again. A failure costs space only.
 */
static void learn_origin(sbckpt_producer *producer)
{
    const sbckpt_snapshot *origin = sb_pager_origin(producer->options.pager);
    const sbckpt_volume *volume;
    for (size_t i = 0; origin && (volume = sbckpt_snapshot_volume_at(origin, i)); i++)
        if (!producer->stopping && !sb_volume_is_drive(sbckpt_volume_name(volume)))
            sb_writer_learn(producer->writer, volume, NULL);
}

static bool store_is_behind(sbckpt_producer *producer)
{
    sb_backlog backlog = sb_writer_backlog(producer->writer);
    return !backlog.can_announce || backlog.commits >= BACKLOG_COMMITS_MAX ||
           backlog.spilled_bytes / BACKLOG_SPILLED_SHARE > producer->options.memory_bytes;
}

/* Notes that checkpoints are late. Call it under the lock, which it releases while it warns. */
static void throttle(sbckpt_producer *producer, const char *cause)
{
    uint64_t now_ns = sb_now_ns(), interval_ns = producer->status.interval_ns;
    producer->status.throttled = true;
    if (producer->pace.warned_ns && now_ns - producer->pace.warned_ns < WARNING_PERIOD_NS)
        return;
    producer->pace.warned_ns = now_ns;
    pthread_mutex_unlock(&producer->lock);
    sb_store_warn(producer->store,
                  "%s: checkpoints are further apart than the interval of %g s, because %s",
                  producer->series, (double)interval_ns / SB_SECOND, cause);
    pthread_mutex_lock(&producer->lock);
}

/* Under the lock. Time that was lost is not made up for, beyond what a busy host adds. */
static sb_save_request *start_timed(sbckpt_producer *producer, uint64_t now_ns)
{
    sb_pace *pace = &producer->pace;
    sbckpt_producer_status *status = &producer->status;
    uint64_t late_ns = now_ns - pace->due_ns;
    bool is_late = late_ns > status->interval_ns / 4;
    pace->due_ns = (is_late && late_ns > JITTER_NS ? now_ns : pace->due_ns) + status->interval_ns;
    pace->late_in_a_row = is_late ? pace->late_in_a_row + 1 : 0;
    if (pace->last_start_ns)
        status->achieved_interval_ns = now_ns - pace->last_start_ns;
    pace->last_start_ns = now_ns;

    /* The first checkpoint is all of RAM, and is expected to be slow. */
    if (!is_late)
        status->throttled = false;
    else if (pace->late_in_a_row >= LATE_IN_A_ROW || (late_ns > OVERDUE_NS && status->captured > 1))
        throttle(producer, "each takes longer than that to save");
    return sb_save_request_new(producer, &(sbckpt_save_options){.kind = SBCKPT_SAVE_TIMED});
}

/* Under the lock, returns a timed save request if one is due, or else sleeps and returns NULL. */
static sb_save_request *await_timed(sbckpt_producer *producer)
{
    uint64_t now_ns = sb_now_ns(), due_ns = producer->pace.due_ns;
    if (producer->status.interval_ns == 0 || producer->is_wanted) {
        pthread_cond_wait(&producer->changed, &producer->lock);
    } else if (now_ns < due_ns) {
        sb_cond_wait_until(&producer->changed, &producer->lock, due_ns);
    } else if (!store_is_behind(producer)) {
        return start_timed(producer, now_ns);
    } else {
        if (now_ns - due_ns > OVERDUE_NS / 4)
            throttle(producer, "the store is behind");
        sb_cond_wait_until(&producer->changed, &producer->lock, now_ns + RECHECK_NS);
    }
    return NULL;
}

/* NULL when there will be no more. */
static sb_save_request *await_request(sbckpt_producer *producer)
{
    SB_LOCKED(&producer->lock);
    sb_save_request *save = NULL;
    producer->is_busy = false;
    pthread_cond_broadcast(&producer->changed);
    while (!save && (producer->is_held || producer->queue || !producer->stopping)) {
        if (producer->is_held) {
            pthread_cond_wait(&producer->changed, &producer->lock);
        } else if (producer->queue) {
            save = producer->queue;
            producer->queue = save->next;
        } else {
            save = await_timed(producer);
        }
    }
    producer->is_busy = true;
    return save;
}

int sb_producer_hold(sbckpt_producer *producer, uint64_t deadline_ns, sbckpt_error *error)
{
    SB_LOCKED(&producer->lock);
    producer->is_wanted = true;
    while ((producer->is_busy || producer->open_saves > 0) && !producer->stopping &&
           sb_cond_wait_until(&producer->changed, &producer->lock, deadline_ns))
        continue;
    producer->is_held = !producer->is_busy && producer->open_saves == 0 && !producer->stopping;
    producer->is_wanted = false;
    pthread_cond_broadcast(&producer->changed);
    if (producer->stopping)
        return sb_fail(error, -ESHUTDOWN, "the producer is closing");
    return producer->is_held
               ? 0
               : sb_fail(error, -ETIMEDOUT, "%s has not taken the last checkpoints of %s in time",
                         producer->store->info.location, producer->series);
}

void sb_producer_release(sbckpt_producer *producer)
{
    SB_LOCKED(&producer->lock);
    producer->is_held = false;
    pthread_cond_broadcast(&producer->changed);
}

static void await_settled(sbckpt_producer *producer)
{
    SB_LOCKED(&producer->lock);
    while (producer->open_saves > 0)
        pthread_cond_wait(&producer->changed, &producer->lock);
}

void *sb_schedule_run(void *opaque)
{
    sbckpt_producer *producer = opaque;
    sb_writer_on_request(producer->writer, sb_save_request_on_request, producer);
    learn_origin(producer);
    for (sb_save_request *save; (save = await_request(producer));)
        sb_checkpoint_take(save);

    sb_writer_on_request(producer->writer, NULL, NULL);
    sb_writer_set_rate(producer->writer, 0);
    sb_member_free(SB_STEAL(producer->member));
    await_settled(producer);
    if (producer->on_stopped)
        producer->on_stopped(producer->stopped_opaque);
    return NULL;
}
