/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The life of a keeper: from a series' first durable disk to its closing image. */
#include "disk/keeper.h"

#include "disk/disk.h"
#include "reader/pages.h"
#include "util/error.h"
#include "writer/journal.h"

#define LOCAL_MAX_BYTES (2 * SB_GIB)
#define IDLE_NS (3600 * SB_SECOND) /* the ticker has work only when its bell rings */

static pthread_mutex_t keepers_lock = PTHREAD_MUTEX_INITIALIZER;
static sb_keeper *keepers;

static bool request_queue(sb_keeper *keeper, sb_request *request)
{
    SB_LOCKED(&keeper->request_lock);
    sb_requests *requests = &keeper->requests;
    if (!sb_array_grow(&requests->items, &requests->capacity, requests->count,
                       sizeof(sb_request *)))
        return false;
    requests->items[requests->count++] = request;
    sb_bell_ring(&keeper->ticker.bell);
    return true;
}

static void request_receive(void *opaque, sb_request *request, bool stop)
{
    sb_keeper *keeper = opaque;
    sbckpt_error failure;
    if (stop)
        sb_error_set(&failure, -EINVAL,
                     "%s is written by a disk with no producer, which cannot stop its guest; "
                     "commit without --stop, or give the guest an sbckpt object",
                     keeper->series);
    else if (request_queue(keeper, request))
        return;
    else
        sb_error_set(&failure, -ENOMEM, "the writer of %s is out of memory", keeper->series);
    sb_request_answer(request, NULL, &failure);
}

static sb_requests requests_take(sb_keeper *keeper)
{
    SB_LOCKED(&keeper->request_lock);
    sb_requests taken = keeper->requests;
    keeper->requests = (sb_requests){0};
    return taken;
}

/* Answers the requests that have come, and those only, with one image. */
static int image_commit(sb_keeper *keeper, bool even_unasked, sbckpt_error *error)
{
    sb_requests requests = requests_take(keeper);
    char id[SBCKPT_ID_BYTES];
    sbckpt_error failure;
    int result = 0;
    if (requests.count > 0 || even_unasked)
        result = sb_keeper_commit(keeper, SB_PUBLISH_FOLD, id, &failure);
    for (size_t i = 0; i < requests.count; i++)
        sb_request_answer(requests.items[i], result ? NULL : id, result ? &failure : NULL);
    free(requests.items);
    return result ? sb_fail_with(error, &failure) : 0;
}

static void keeper_tick(void *opaque)
{
    sb_keeper *keeper = opaque;
    sbckpt_error error;
    image_commit(keeper, false, NULL);
    if (keeper->wants_draft && sb_keeper_commit(keeper, SB_PUBLISH_DRAFT, NULL, &error) != 0)
        sb_store_warn(keeper->store, "%s: writes stay on this host until the next flush: %s",
                      keeper->series, error.message);
}

static void keeper_free(sb_keeper *keeper)
{
    sb_ticker_stop(&keeper->ticker);
    for (size_t i = 0; i < keeper->member_count; i++) {
        sb_overlay_close(keeper->members[i]->overlay);
        free(keeper->members[i]);
    }
    sbckpt_writer_close(keeper->writer);
    free(keeper);
}

static int series_ignore(void *opaque, const sbckpt_series_info *series)
{
    (void)opaque;
    (void)series;
    return 0;
}

static int keeper_start(sb_keeper *keeper, const char *series, sbckpt_error *error)
{
    /* Opening a writer would start a series of any name. */
    SB_TRY(sbckpt_series_describe(keeper->store, series, series_ignore, NULL, error));
    /* Deltas would cost a copy of every page written, and a second round trip to read it. */
    sbckpt_writer_options options = SBCKPT_INIT(sbckpt_writer_options, .no_deltas = true);
    SB_TRY(sb_writer_open(keeper->store, series, &options, (sb_writer_mode){.shares_series = true},
                          &keeper->writer, error));
    const sbckpt_snapshot *parent = sbckpt_writer_get_parent(keeper->writer);
    if (!parent)
        return sb_fail(error, -ENOENT, "%s has no snapshot, and so no disk", series);
    keeper->series = sbckpt_snapshot_get_info(parent)->series;
    return sb_ticker_start(&keeper->ticker, "sbckpt-keeper", IDLE_NS, keeper_tick, keeper, error);
}

static int member_open(sb_keeper *keeper, const sbckpt_disk_options *options, sb_member **member,
                       sbckpt_error *error)
{
    const sbckpt_volume *volume;
    SB_TRY(sb_disk_choose(sbckpt_writer_get_parent(keeper->writer), options, &volume, error));
    SB_LOCKED(&keeper->commit_lock);
    for (size_t i = 0; i < keeper->member_count; i++) {
        if (keeper->members[i]->volume != volume)
            continue;
        if (keeper->members[i]->is_open)
            return sb_fail(error, -EBUSY, "%s of %s is already open for writing in this process",
                           sbckpt_volume_name(volume), keeper->series);
        keeper->members[i]->is_open = true;
        *member = keeper->members[i];
        return 0;
    }
    SB_AUTO_FREE sb_member *made = malloc(sizeof(*made));
    if (!made)
        return sb_fail_memory(error);
    *made = (sb_member){.keeper = keeper, .volume = volume, .is_open = true};
    SB_TRY(sb_overlay_open(volume, true, &made->overlay, error));
    *member = keeper->members[keeper->member_count++] = SB_STEAL(made);
    return 0;
}

int sb_member_open(sbckpt_store *store, const char *series, const sbckpt_disk_options *options,
                   sb_member **member, sbckpt_error *error)
{
    SB_LOCKED(&keepers_lock);
    for (sb_keeper *keeper = keepers; keeper; keeper = keeper->next)
        if (keeper->store == store && strcmp(keeper->series, series) == 0)
            return member_open(keeper, options, member, error);

    sb_keeper *keeper = malloc(sizeof(*keeper));
    if (!keeper)
        return sb_fail_memory(error);
    *keeper = (sb_keeper){.next = keepers,
                          .store = store,
                          .local_max_bytes = LOCAL_MAX_BYTES,
                          .commit_lock = PTHREAD_MUTEX_INITIALIZER,
                          .journal_lock = PTHREAD_MUTEX_INITIALIZER,
                          .gate = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER},
                          .request_lock = PTHREAD_MUTEX_INITIALIZER};
    int result = keeper_start(keeper, series, error);
    if (result == 0)
        result = member_open(keeper, options, member, error);
    if (result != 0) {
        keeper_free(keeper);
        return result;
    }
    sb_writer_on_request(keeper->writer, request_receive, keeper);
    keepers = keeper;
    return 0;
}

static int keeper_finish(sb_keeper *keeper, sbckpt_error *error)
{
    sb_writer_on_request(keeper->writer, NULL, NULL);
    sb_ticker_stop(&keeper->ticker);
    keeper->local_max_bytes = UINT64_MAX; /* the files are about to go whole */
    uint64_t latest = sb_writer_series(keeper->writer).latest;
    bool is_ahead = false;
    for (size_t i = 0; i < keeper->member_count; i++)
        is_ahead |= sb_overlay_is_ahead_of(keeper->members[i]->overlay, latest);
    SB_TRY(image_commit(keeper, is_ahead, error));
    return keeper->has_journal ? sb_journal_discard(keeper->writer, error) : 0;
}

static int keeper_close(sb_keeper *keeper, sbckpt_error *error)
{
    sb_keeper **link = &keepers;
    while (*link != keeper)
        link = &(*link)->next;
    *link = keeper->next;
    int result = keeper_finish(keeper, error);
    if (result != 0)
        sb_error_prefix(error, "%s keeps only the writes that were flushed", keeper->series);
    keeper_free(keeper);
    return result;
}

static void cuts_await(sb_overlay *overlay)
{
    SB_LOCKED(&overlay->lock);
    while (overlay->unsettled_cuts > 0)
        pthread_cond_wait(&overlay->cut_settled, &overlay->lock);
}

int sb_member_close(sb_member *member, sbckpt_error *error)
{
    if (!member)
        return 0;
    sb_keeper *keeper = member->keeper;
    cuts_await(member->overlay);
    SB_LOCKED(&keepers_lock);
    member->is_open = false;
    for (size_t i = 0; i < keeper->member_count; i++)
        if (keeper->members[i]->is_open)
            return sb_member_flush(member, member->overlay->changed_generation, sb_now_ns(), error);
    return keeper_close(keeper, error);
}
