/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "gc/standing.h"

#include "gc/remove.h"
#include "gc/sweep.h"

#define DEAD_PERCENT 25 /* more than gc's: most of these packs will soon be wholly dead */
#define REST_FACTOR 9   /* the rest after a job, as a multiple of its length */
/* The writer lets go of what was removed within a lease's duration, so look more than once. */
#define SWEEPS_PER_REMOVAL 3
#define FINISH_NS (2 * SB_SECOND)
#define LOOK_BACK_PACKS 65536 /* before the oldest manifest of an earlier writer */

/* One writer of the series, whose packs below `end_sequence` have been put on the list. */
typedef struct session {
    uint64_t id, end_sequence;
} session;

struct sb_standing {
    sbckpt_store *store;
    char name[SBCKPT_NAME_MAX + 1];
    sb_scope scope;
    sbckpt_prune_options rules;
    sb_ticker ticker;
    atomic_bool is_poked;
    _Atomic uint64_t deadline_ns; /* of a sweep */

    /* The thread's own. */
    session *sessions;
    size_t session_count, session_capacity;
    sb_pack_list packs;
    unsigned sweeps_owed;
    uint64_t prune_due_ns, sweep_due_ns;
    int prune_result, sweep_result;
    sbckpt_error error;
};

static session *session_find(sb_standing *standing, sb_ref manifest)
{
    for (size_t i = standing->session_count; i-- > 0;)
        if (standing->sessions[i].id == manifest.session)
            return &standing->sessions[i];
    if (!SB_ARRAY_GROW(standing->sessions, standing->session_capacity, standing->session_count))
        return NULL;
    session *added = &standing->sessions[standing->session_count++];
    *added = (session){manifest.session};
    return added;
}

/* A manifest is written by a writer of its series, after it has begun all packs before that one. */
static int entry_learn(void *opaque, const sb_entry *entry)
{
    sb_standing *standing = opaque;
    sb_ref manifest = entry->manifest;
    if (entry->series_id != standing->scope.id)
        return sb_fail(&standing->error, -ENOENT, "the series has been removed");
    session *writer = session_find(standing, manifest);
    if (!writer)
        return sb_fail_memory(&standing->error);
    if (manifest.sequence > writer->end_sequence + LOOK_BACK_PACKS)
        writer->end_sequence = manifest.sequence - LOOK_BACK_PACKS;
    for (; writer->end_sequence <= manifest.sequence; writer->end_sequence++)
        SB_TRY(sb_pack_list_add(&standing->packs,
                                (sb_ref){writer->id, (uint32_t)writer->end_sequence},
                                &standing->error));
    return 0;
}

static int removal_note(void *opaque, const char *id)
{
    (void)id;
    ((sb_standing *)opaque)->sweeps_owed = SWEEPS_PER_REMOVAL;
    return 0;
}

/* Warns once for each run of one failure. */
static void result_note(sb_standing *standing, int *last, int result, const char *what)
{
    if (result != 0 && result != -EINTR && result != *last)
        sb_store_warn(standing->store, "cannot %s %s for now: %s", what, standing->name,
                      standing->error.message);
    *last = result;
}

static uint64_t rest_end_ns(uint64_t start_ns, uint64_t least_ns)
{
    uint64_t now_ns = sb_now_ns();
    return now_ns + sb_max((now_ns - start_ns) * REST_FACTOR, least_ns);
}

static void prune_run(sb_standing *standing)
{
    uint64_t start_ns = sb_now_ns();
    if (!atomic_exchange(&standing->is_poked, false))
        return;
    int result = sb_series_prune(standing->store, standing->name, &standing->rules, entry_learn,
                                 &standing->error);
    result_note(standing, &standing->prune_result, result, "prune");
    if (result != 0 && result != -ENOENT)
        standing->is_poked = true;
    standing->prune_due_ns =
        sb_min(rest_end_ns(start_ns, 0), sb_now_ns() + standing->store->lease_ns);
}

static bool is_overdue(void *standing)
{
    return sb_now_ns() >= ((sb_standing *)standing)->deadline_ns;
}

static int packs_sweep(sb_standing *standing, sbckpt_error *error)
{
    sbckpt_gc_options options = {.is_cancelled = is_overdue, .opaque = standing};
    SB_CLEANUP(sb_throttle_free) sb_throttle throttle = {0};
    SB_CLEANUP(sb_live_free) sb_live live = {0};
    SB_TRY(sb_throttle_init(&throttle, standing->store, &options, error));
    SB_TRY(sb_live_find(&throttle, &standing->scope, &live, error));
    return sb_sweep(&throttle, &live, &standing->packs, DEAD_PERCENT, &(sbckpt_gc_report){0},
                    error);
}

static void sweep_run(sb_standing *standing)
{
    uint64_t start_ns = sb_now_ns(), lease_ns = standing->store->lease_ns;
    int result = packs_sweep(standing, &standing->error);
    result_note(standing, &standing->sweep_result, result, "free the space of");
    standing->sweeps_owed -= result == 0 && standing->sweeps_owed > 0;
    /* A failure may have spent its time waiting for the store, which is no work to rest from. */
    standing->sweep_due_ns = result == 0 || result == -EBADMSG ? rest_end_ns(start_ns, lease_ns)
                                                               : sb_now_ns() + lease_ns;
}

static void standing_tick(void *opaque)
{
    sb_standing *standing = opaque;
    if (sb_now_ns() >= standing->prune_due_ns)
        prune_run(standing);
    if (standing->sweeps_owed > 0 && sb_now_ns() >= standing->sweep_due_ns)
        sweep_run(standing);
}

int sb_standing_start(sbckpt_store *store, const char *name, uint64_t keep_last,
                      uint64_t keep_within_ns, sb_standing **result, sbckpt_error *error)
{
    sb_series series;
    *result = NULL;
    if (keep_last == 0 && keep_within_ns == 0)
        return 0;
    SB_TRY(sb_series_load(store, name, &series, error));
    SB_AUTO_FREE sb_standing *standing = malloc(sizeof(*standing));
    if (!standing)
        return sb_fail_memory(error);
    *standing = (sb_standing){
        .store = store,
        .scope = {standing->name, series.id},
        .rules = {.keep_last = keep_last,
                  .keep_within_ns = keep_within_ns,
                  .on_removed = removal_note,
                  .opaque = standing},
        .deadline_ns = UINT64_MAX,
    };
    stpcpy(standing->name, name);
    SB_TRY(sb_ticker_start(&standing->ticker, "sbckpt-retain", store->lease_ns / SB_BEATS,
                           standing_tick, standing, error));
    sb_store_ref(store);
    *result = SB_STEAL(standing);
    return 0;
}

void sb_standing_poke(sb_standing *standing)
{
    if (!standing)
        return;
    standing->is_poked = true;
    sb_bell_ring(&standing->ticker.bell);
}

static void thread_stop(sb_standing *standing)
{
    standing->deadline_ns = 0;
    sb_ticker_stop(&standing->ticker);
}

void sb_standing_finish(sb_standing *standing)
{
    if (!standing)
        return;
    thread_stop(standing);
    prune_run(standing);
    standing->deadline_ns = sb_now_ns() + FINISH_NS;
    /* The writer's lease is gone, and with it its hold on the snapshot that it began from. */
    if (standing->prune_result == 0 && standing->packs.count > 0)
        sweep_run(standing);
}

void sb_standing_free(sb_standing *standing)
{
    if (!standing)
        return;
    thread_stop(standing);
    sb_pack_list_free(&standing->packs);
    free(standing->sessions);
    sbckpt_store_close(standing->store);
    free(standing);
}
