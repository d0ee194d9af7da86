/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A commit from its caller's side: volumes, and writes gathered into batches. */
#include "writer/pipeline.h"

#include <stdio.h>

#define UPLOADS_RECHECK_NS (20 * SB_MILLISECOND)

void sb_commit_fail_locked(sbckpt_commit *commit, const sbckpt_error *cause)
{
    sbckpt_writer *writer = commit->writer;
    if (commit->failure.code != 0)
        return; /* those that began since do not build on it */
    for (; commit; commit = STAILQ_NEXT(commit, link)) {
        if (commit->failure.code != 0)
            continue;
        commit->failure = *cause;
        sb_uploader_cancel(writer->packer.uploader, &commit->lane.ticket, cause);
        writer->wants_shrink = true;
        pthread_cond_broadcast(&writer->has_progress);
        pthread_cond_broadcast(&writer->has_room);
    }
}

static int check_locked(const sbckpt_commit *commit, sbckpt_error *error)
{
    return commit->failure.code ? sb_fail_with(error, &commit->failure) : 0;
}

int sb_commit_check(sbckpt_commit *commit, sbckpt_error *error)
{
    SB_LOCKED(&commit->writer->lock);
    return check_locked(commit, error);
}

int sb_commit_await_uploads(sbckpt_commit *commit, uint64_t spilled_bytes, sbckpt_error *error)
{
    while (sb_writer_backlog(commit->writer).spilled_bytes > spilled_bytes) {
        SB_TRY(sb_commit_check(commit, error));
        sb_sleep(UPLOADS_RECHECK_NS);
    }
    return 0;
}

void sb_commit_free(sbckpt_commit *commit)
{
    for (sb_batch *batch; (batch = STAILQ_FIRST(&commit->batches)); free(batch))
        STAILQ_REMOVE_HEAD(&commit->batches, in_commit);
    for (unsigned i = 0; i < commit->volume_count; i++) {
        if (commit->volumes[i]->origin)
            sbckpt_snapshot_close(commit->volumes[i]->origin->snapshot);
        free(commit->volumes[i]->to_rewrite.items);
        sb_sparse_free(&commit->volumes[i]->changed);
        free(commit->volumes[i]);
    }
    free(commit);
}

static int commit_queue(sbckpt_writer *writer, sbckpt_commit **result, sbckpt_error *error)
{
    SB_AUTO_FREE sbckpt_commit *commit = calloc(1, sizeof(*commit));
    if (!commit)
        return sb_fail_memory(error);
    commit->writer = writer;
    STAILQ_INIT(&commit->batches);

    SB_LOCKED(&writer->lock);
    if (writer->open)
        return sb_fail(error, -EINVAL, "a commit to %s is open already", writer->series);
    commit->serial = ++writer->last_serial;
    commit->base_serial = writer->stable_serial;
    for (sbckpt_commit *older = STAILQ_FIRST(&writer->commits); older;
         older = STAILQ_NEXT(older, link))
        if (older->failure.code == 0)
            commit->base_serial = older->serial;
    commit->awaits_shrink = writer->wants_shrink;
    writer->wants_shrink = false;
    STAILQ_INSERT_TAIL(&writer->commits, commit, link);
    writer->commit_count++;
    pthread_cond_broadcast(&writer->has_progress);
    *result = writer->open = SB_STEAL(commit);
    sb_damage_await_review(*result);
    return 0;
}

int sbckpt_commit_begin(sbckpt_writer *writer, sbckpt_commit **commit, sbckpt_error *error)
{
    SB_LOCKED(&writer->threads.lock);
    SB_TRY(sb_writer_threads_start(writer, error));
    return commit_queue(writer, commit, error);
}

uint64_t sb_commit_serial(const sbckpt_commit *commit)
{
    return commit->serial;
}

uint64_t sb_commit_base_serial(const sbckpt_commit *commit)
{
    return commit->base_serial;
}

static int size_check(uint64_t size_bytes, sbckpt_error *error)
{
    if (size_bytes <= SBCKPT_VOLUME_BYTES_MAX)
        return 0;
    return sb_fail(error, -EFBIG, "a volume of %" PRIu64 " bytes is over the limit of 4 PiB",
                   size_bytes);
}

static int spec_check(const sbckpt_commit *commit, const sbckpt_volume_spec *spec,
                      sbckpt_error *error)
{
    SB_TRY(sb_volume_name_check(spec->name, error));
    SB_TRY(size_check(spec->size_bytes, error));
    if (spec->start > SBCKPT_START_ORIGIN ||
        (spec->start == SBCKPT_START_ORIGIN &&
         (!spec->origin || spec->origin->snapshot->store != commit->writer->store)))
        return sb_fail(error, -EINVAL, "%s needs an origin from the writer's own store handle",
                       spec->name);
    if (commit->volume_count == SBCKPT_VOLUMES_MAX)
        return sb_fail(error, -E2BIG, "a snapshot has at most %d volumes", SBCKPT_VOLUMES_MAX);
    for (unsigned i = 0; i < commit->volume_count; i++)
        if (strcmp(commit->volumes[i]->name, spec->name) == 0)
            return sb_fail(error, -EINVAL, "two volumes are named %s", spec->name);
    return 0;
}

int sbckpt_commit_add_volume(sbckpt_commit *commit, const sbckpt_volume_spec *given,
                             unsigned *index, sbckpt_error *error)
{
    sbckpt_volume_spec spec;
    SB_TRY(sb_options_load(&spec, sizeof(spec), given, error));
    SB_TRY(spec_check(commit, &spec, error));
    const sbckpt_volume *origin = spec.start == SBCKPT_START_ORIGIN ? spec.origin : NULL;
    if (origin && spec.compare)
        SB_TRY(sb_writer_learn(commit->writer, origin, error));

    sb_commit_volume *volume = malloc(sizeof(*volume));
    if (!volume)
        return sb_fail_memory(error);
    *volume = (sb_commit_volume){.key = sb_text_hash(spec.name) >> 1,
                                 .start = spec.start,
                                 .origin = origin,
                                 .compare = origin && spec.compare,
                                 .first_size_bytes = spec.size_bytes,
                                 .size_bytes = spec.size_bytes};
    stpcpy(volume->name, spec.name);
    if (origin)
        sbckpt_snapshot_ref(origin->snapshot);
    commit->volumes[commit->volume_count] = volume;
    *index = commit->volume_count++;
    return 0;
}

static void batch_submit_locked(sbckpt_commit *commit)
{
    sbckpt_writer *writer = commit->writer;
    sb_batch *batch = SB_STEAL(commit->filling);
    STAILQ_INSERT_TAIL(&commit->batches, batch, in_commit);
    STAILQ_INSERT_TAIL(&writer->queue, batch, in_queue);
    commit->batch_count++;
    commit->unfinished_batches++;
    pthread_cond_signal(&writer->has_work);
}

static bool batch_start(sbckpt_commit *commit)
{
    if (!commit->filling && (commit->filling = malloc(sizeof(sb_batch)))) {
        memset(commit->filling, 0, offsetof(sb_batch, changes));
        commit->filling->commit = commit;
    }
    return commit->filling != NULL;
}

/* Waiting for a buffer is what holds a caller back when the workers are behind. */
static int pages_take(sbckpt_commit *commit, uint8_t **pages, sbckpt_error *error)
{
    sbckpt_writer *writer = commit->writer;
    SB_LOCKED(&writer->lock);
    while (!writer->free_pages && writer->buffer_count >= 2 * writer->options.workers + 2) {
        SB_TRY(check_locked(commit, error));
        pthread_cond_wait(&writer->has_room, &writer->lock);
    }
    *pages = writer->free_pages;
    if (*pages)
        writer->free_pages = *(void **)writer->free_pages;
    else if ((*pages = malloc(SB_BATCH_PAGES * SB_PAGE)))
        writer->buffer_count++;
    return *pages ? 0 : sb_fail_memory(error);
}

/* While the publisher awaits the store for one commit, the changes of later ones pile up. */
static bool batches_are_too_many(const sbckpt_writer *writer)
{
    size_t count = 0;
    for (sbckpt_commit *next = STAILQ_FIRST(&writer->commits); next; next = STAILQ_NEXT(next, link))
        count += next->batch_count;
    return count * sizeof(sb_batch) > writer->options.memory_bytes / 16;
}

/* `data` is for a page, and has `length` of its bytes. */
static int change_add(sbckpt_commit *commit, sb_change change, const void *data, size_t length,
                      sbckpt_error *error)
{
    if (!batch_start(commit))
        return sb_fail_memory(error);
    sb_batch *batch = commit->filling;
    if (data) {
        if (!batch->pages)
            SB_TRY(pages_take(commit, &batch->pages, error));
        uint8_t *page = batch->pages + batch->page_count++ * SB_PAGE;
        memcpy(page, data, length);
        memset(page + length, 0, SB_PAGE - length);
    }
    batch->changes[batch->change_count++] = change;
    if (batch->page_count < SB_BATCH_PAGES && batch->change_count < SB_BATCH_CHANGES)
        return 0;

    sbckpt_writer *writer = commit->writer;
    SB_LOCKED(&writer->lock);
    batch_submit_locked(commit);
    while (commit->failure.code == 0 && batches_are_too_many(writer))
        pthread_cond_wait(&writer->has_room, &writer->lock);
    return check_locked(commit, error);
}

static int zeros_add(sbckpt_commit *commit, unsigned volume, uint64_t page, uint64_t count,
                     sbckpt_error *error)
{
    commit->zero_pages += count;
    sb_batch *batch = commit->filling;
    sb_change *last =
        batch && batch->change_count ? &batch->changes[batch->change_count - 1] : NULL;
    if (last && last->kind == SB_CHANGE_ZERO && last->volume == volume &&
        last->page + last->zero_count == page) {
        last->zero_count += count;
        return 0;
    }
    return change_add(commit, (sb_change){SB_CHANGE_ZERO, volume, page, .zero_count = count}, NULL,
                      0, error);
}

static int range_check(const sbckpt_commit *commit, unsigned volume, uint64_t offset,
                       uint64_t length, sbckpt_error *error)
{
    if (volume >= commit->volume_count)
        return sb_fail(error, -EINVAL, "the commit has no volume %u", volume);
    uint64_t size = commit->volumes[volume]->size_bytes;
    if (offset % SB_PAGE == 0 && offset <= size && length <= size - offset &&
        (length % SB_PAGE == 0 || length == size - offset))
        return 0;
    return sb_fail(error, -EINVAL,
                   "%" PRIu64 " bytes at %" PRIu64 " are not whole pages of %s, which has %" PRIu64
                   " bytes",
                   length, offset, commit->volumes[volume]->name, size);
}

/* A commit that has taken only part of a call can no longer be what its caller meant. */
static int partial_result(sbckpt_commit *commit, int result, const sbckpt_error *cause,
                          sbckpt_error *error)
{
    if (result == 0)
        return 0;
    SB_LOCKED(&commit->writer->lock);
    sb_commit_fail_locked(commit, cause);
    return check_locked(commit, error);
}

int sbckpt_commit_write(sbckpt_commit *commit, unsigned volume, uint64_t offset, const void *data,
                        size_t length, sbckpt_error *error)
{
    SB_TRY(range_check(commit, volume, offset, length, error));
    int result = 0;
    sbckpt_error cause;
    for (size_t done = 0; result == 0 && done < length; done += SB_PAGE) {
        const uint8_t *bytes = (const uint8_t *)data + done;
        size_t count = sb_min(SB_PAGE, length - done);
        uint64_t page = (offset + done) / SB_PAGE;
        if (sb_is_zero(bytes, count))
            result = zeros_add(commit, volume, page, 1, &cause);
        else
            result =
                change_add(commit, (sb_change){SB_CHANGE_PAGE, volume, page}, bytes, count, &cause);
    }
    return partial_result(commit, result, &cause, error);
}

int sbckpt_commit_zero(sbckpt_commit *commit, unsigned volume, uint64_t offset, uint64_t length,
                       sbckpt_error *error)
{
    sbckpt_error cause;
    SB_TRY(range_check(commit, volume, offset, length, error));
    int result =
        length ? zeros_add(commit, volume, offset / SB_PAGE, sb_pages_in(length), &cause) : 0;
    return partial_result(commit, result, &cause, error);
}

int sbckpt_commit_resize(sbckpt_commit *commit, unsigned volume, uint64_t size_bytes,
                         sbckpt_error *error)
{
    sbckpt_error cause;
    SB_TRY(range_check(commit, volume, 0, 0, error));
    SB_TRY(size_check(size_bytes, error));
    if (commit->volumes[volume]->size_bytes == size_bytes)
        return 0;
    commit->volumes[volume]->size_bytes = size_bytes;
    sb_change change = {SB_CHANGE_RESIZE, volume, .size_bytes = size_bytes};
    return partial_result(commit, change_add(commit, change, NULL, 0, &cause), &cause, error);
}

int sb_commit_announce(sbckpt_commit *commit, char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    if (commit->number == 0)
        SB_TRY(
            sb_writer_lock_number_take(commit->writer->series_lock, true, &commit->number, error));
    sb_id_format(commit->id, commit->writer->series, commit->number);
    memcpy(id, commit->id, SBCKPT_ID_BYTES);
    return 0;
}

/* Checks the description, and gives the commit its own copies of the strings. */
static int info_keep(sbckpt_commit *commit, sbckpt_commit_info *info, sbckpt_error *error)
{
    sb_id parent;
    info->kind = info->kind ? info->kind : SBCKPT_IMAGE;
    if (info->kind != SBCKPT_IMAGE && info->kind != SBCKPT_CHECKPOINT)
        return sb_fail(error, -EINVAL, "there is no kind of snapshot %d", (int)info->kind);
    if (info->tag) {
        SB_TRY(sb_new_tag_check(info->tag, error));
        info->tag = memcpy(commit->tag, info->tag, strlen(info->tag) + 1);
    }
    if (info->parent) {
        SB_TRY(sb_id_parse(info->parent, &parent, error));
        snprintf(commit->parent, sizeof(commit->parent), "%s", info->parent);
        info->parent = commit->parent;
    }
    if (info->time_ns == 0)
        info->time_ns = sb_wall_ns();
    return 0;
}

void sb_commit_end(sbckpt_commit *commit, const sb_commit_ending *ending)
{
    sbckpt_error cause;
    sbckpt_writer *writer = commit->writer;
    commit->ending = *ending;
    if (ending->original)
        commit->number = ending->original->info.number;
    int result = ending->failure ? sb_fail_with(&cause, ending->failure)
                                 : info_keep(commit, &commit->ending.info, &cause);
    if (result == 0 && !batch_start(commit))
        result = sb_fail_memory(&cause);

    SB_LOCKED(&writer->lock);
    if (result != 0)
        sb_commit_fail_locked(commit, &cause);
    if (commit->filling) {
        commit->filling->is_last = true;
        batch_submit_locked(commit);
    }
    commit->is_ended = true;
    writer->open = NULL;
    pthread_cond_broadcast(&writer->has_progress);
}

typedef struct outcome {
    sb_event event;
    char id[SBCKPT_ID_BYTES];
    sbckpt_error failure;
} outcome;

static void outcome_note(void *opaque, const char *id, const sbckpt_stats *stats,
                         const sbckpt_error *failure)
{
    (void)stats;
    outcome *result = opaque;
    stpcpy(result->id, id);
    if (failure)
        result->failure = *failure;
    sb_event_set(&result->event);
}

int sb_commit_end_sync(sbckpt_commit *commit, const sb_commit_ending *given,
                       char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    outcome result = {SB_EVENT_INIT};
    sb_commit_ending ending = *given;
    ending.on_settled = outcome_note;
    ending.opaque = &result;
    sb_commit_end(commit, &ending);
    sb_event_await(&result.event);
    if (result.failure.code != 0)
        return sb_fail_with(error, &result.failure);
    if (id)
        stpcpy(id, result.id);
    return 0;
}

int sbckpt_commit_finish(sbckpt_commit *commit, const sbckpt_commit_info *info,
                         char id[SBCKPT_ID_BYTES], sbckpt_error *error)
{
    sbckpt_error cause;
    sb_commit_ending ending = {0};
    if (sb_options_load(&ending.info, sizeof(ending.info), info, &cause) != 0)
        ending.failure = &cause;
    return sb_commit_end_sync(commit, &ending, id, error);
}

void sbckpt_commit_abort(sbckpt_commit *commit)
{
    static const sbckpt_error aborted = {-ECANCELED, "the commit was given up"};
    if (commit)
        sb_commit_end(commit, &(sb_commit_ending){.failure = &aborted});
}
