/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Asking for a snapshot, and hearing what became of it. */
#include <stdio.h>

#include "capture/producer.h"
#include "catalog/name.h"
#include "util/error.h"

sb_save_request *sb_save_request_new(sbckpt_producer *producer, const sbckpt_save_options *options)
{
    sb_save_request *save = malloc(sizeof(*save));
    if (!save)
        return NULL;
    *save = (sb_save_request){.producer = producer, .options = *options};
    if (options->tag) {
        snprintf(save->tag, sizeof(save->tag), "%s", options->tag);
        save->options.tag = save->tag;
    }
    producer->open_saves++;
    return save;
}

/* Puts a save request in the queue. `request` and `member` may be NULL. */
static int save_queue(sbckpt_producer *producer, const sbckpt_save_options *options,
                      sb_request *request, sb_member *member, sbckpt_error *error)
{
    SB_LOCKED(&producer->lock);
    if (!producer->started || producer->stopping)
        return sb_fail(error, -ESHUTDOWN, "%s: the producer %s", producer->series,
                       producer->stopping ? "is closing" : "has not started yet");
    sb_save_request *save = sb_save_request_new(producer, options);
    if (!save)
        return sb_fail_memory(error);
    save->remote = request;
    save->member = member;
    sb_save_request **link = &producer->queue;
    while (*link)
        link = &(*link)->next;
    *link = save;
    pthread_cond_broadcast(&producer->changed);
    return 0;
}

int sbckpt_producer_save(sbckpt_producer *producer, const sbckpt_save_options *theirs,
                         sbckpt_error *error)
{
    sbckpt_save_options options;
    SB_TRY(sb_options_load(&options, sizeof(options), theirs, error));
    if ((unsigned)options.kind > SBCKPT_SAVE_DISKS || options.kind == SBCKPT_SAVE_TIMED)
        return sb_fail(error, -EINVAL, "%d is no kind of snapshot to ask for", (int)options.kind);
    if (options.tag)
        SB_TRY(sb_new_tag_check(options.tag, error));
    return save_queue(producer, &options, NULL, NULL, error);
}

static int member_save(void *producer, const sbckpt_save_options *options, sb_member *member,
                       sbckpt_error *error)
{
    return save_queue(producer, options, NULL, member, error);
}

static void rewind_answer(void *request, const char *id, const sbckpt_error *failure)
{
    sb_request_answer(request, id, failure);
}

static void rewind_pass_on(sbckpt_producer *producer, sb_request *request)
{
    sbckpt_error error;
    if (producer->host.rewind) {
        producer->host.rewind(producer->options.opaque, sb_request_target(request), rewind_answer,
                              request);
        return;
    }
    sb_error_set(&error, -EOPNOTSUPP, "%s: its writer cannot be rewound", producer->series);
    sb_request_answer(request, "", &error);
}

void sb_save_request_on_request(void *opaque, sb_request *request, bool stop)
{
    sbckpt_producer *producer = opaque;
    if (sb_request_target(request)) {
        rewind_pass_on(producer, request);
        return;
    }
    if (sb_request_invitation(request)) {
        sb_member_producer machine = {producer->store, producer->series,         producer->writer,
                                      &producer->host, producer->options.opaque, member_save,
                                      producer};
        sb_member_join(&machine, request, &producer->member);
        return;
    }
    sbckpt_save_options options = {.kind = stop ? SBCKPT_SAVE_LAST : SBCKPT_SAVE_NOW};
    sbckpt_error error;
    int result = stop && !producer->host.swapped_out
                     ? sb_fail(&error, -EOPNOTSUPP, "%s: its writer cannot be stopped from afar",
                               producer->series)
                     : save_queue(producer, &options, request, NULL, &error);
    if (result != 0)
        sb_request_answer(request, "", &error);
}

static void count_captured(sbckpt_producer *producer, const char *id, uint64_t pause_ns)
{
    SB_LOCKED(&producer->lock);
    sbckpt_producer_status *status = &producer->status;
    sb_id parsed;
    if (producer->first_number == 0 && sb_id_parse(id, &parsed, NULL) == 0)
        producer->first_number = parsed.number;
    status->captured++;
    status->backlog++;
    snprintf(status->last_id, sizeof(status->last_id), "%s", id);
    status->pause_ns = pause_ns;
    status->max_pause_ns = sb_max(status->max_pause_ns, pause_ns);
}

void sb_save_request_captured(sb_save_request *save, const char *id, uint64_t pause_ns)
{
    save->is_captured = true;
    count_captured(save->producer, id, pause_ns);
    if (save->options.on_captured)
        save->options.on_captured(save->options.opaque, id, NULL);
}

static void count_settled(const sb_save_request *save, const char *id, const sbckpt_error *failure)
{
    sbckpt_producer *producer = save->producer;
    SB_LOCKED(&producer->lock);
    producer->status.backlog -= save->is_captured;
    if (!failure) {
        producer->status.stable++;
        snprintf(producer->status.last_stable_id, SBCKPT_ID_BYTES, "%s", id);
        producer->loss.code = 0;
        return;
    }
    producer->status.failed++;
    if (save->is_captured || save->options.kind == SBCKPT_SAVE_FINAL) {
        producer->loss = *failure;
        sb_error_prefix(&producer->loss, "%s was not saved", *id ? id : producer->series);
    }
}

static void tell_asker(const sb_save_request *save, const char *id, const sbckpt_error *failure)
{
    const sbckpt_save_options *options = &save->options;
    if (!save->is_captured && options->on_captured)
        options->on_captured(options->opaque, id, failure);
    if (options->on_settled)
        options->on_settled(options->opaque, id, failure);
    if (!save->remote)
        return;
    sb_request_answer(save->remote, id, failure);
    if (options->kind == SBCKPT_SAVE_LAST && save->is_captured)
        save->producer->host.swapped_out(save->producer->options.opaque, failure);
}

void sb_save_request_settle(void *opaque, const char *id, const sbckpt_stats *stats,
                            const sbckpt_error *failure)
{
    (void)stats;
    SB_AUTO_FREE sb_save_request *save = opaque;
    sbckpt_producer *producer = save->producer;
    sb_cuts_settle(&save->cuts, failure ? NULL : id);

    bool was_dropped = failure && failure->code == -ECANCELED && !save->is_captured;
    if (!was_dropped) {
        count_settled(save, id, failure);
        if (producer->host.settled)
            producer->host.settled(producer->options.opaque, id, failure);
    }
    if (!failure)
        sb_retention_poke(producer->retention);
    tell_asker(save, id, failure);

    SB_LOCKED(&producer->lock);
    producer->open_saves--;
    pthread_cond_broadcast(&producer->changed);
}
