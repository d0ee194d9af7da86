/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Writes and renews one lease. Each write is guarded by the value that was stored last, so it
 * cannot bring back a lease that a collector has ended. A write that gives anything up is also
 * guarded by the absence of the collectors' keys.
 */
#include "catalog/lease.h"

struct sb_lease {
    sbckpt_store *store;
    sb_ticker ticker;
    sb_lapse_fn *on_lapse;
    void *opaque;
    _Atomic uint64_t renewed_ns; /* when the last renewal that succeeded was sent */
    atomic_bool runs_guest;

    pthread_mutex_t lock; /* held across the store's operations */
    bool held;
    sb_holder holder;
    sb_lease_place place;
    sb_buffer stored;     /* the value that the store is believed to have */
    sb_lease_terms terms; /* its roots are the lease's own copy */
};

typedef enum step {
    STEP_GROW, /* or create, or renew */
    STEP_SHRINK,
    STEP_REMOVE,
    STEP_MARK_RELEASED,
} step;

sb_lease_place sb_lease_place_of_table(const sbckpt_store *store, unsigned shard)
{
    return (sb_lease_place){
        sb_lease_table_name(store, shard), {SB_LEASE_PREFIX}, {SB_COLLECTOR_KEY}};
}

sb_lease_place sb_lease_place_of_series(const sbckpt_store *store, const char *series)
{
    sb_lease_place place = sb_lease_place_of_table(store, sb_shard_of(series));
    if (sb_store_scales(store)) {
        place.prefix = sb_key_format(SB_LEASE_PREFIX "%s/", series);
        place.collector = sb_key_format(SB_COLLECTOR_KEY "/%s", series);
    }
    return place;
}

void sb_lease_guard_unread(const sb_lease_place *place, sb_edit *edit)
{
    sb_edit_guard(edit, SB_COLLECTOR_KEY, (sb_bytes){0});
    if (strcmp(place->collector.text, SB_COLLECTOR_KEY) != 0)
        sb_edit_guard(edit, place->collector.text, (sb_bytes){0});
}

sb_key sb_root_series_name(const sb_root *root)
{
    return sb_key_format("%.*s", (int)strcspn(root->id, "@"), root->id);
}

static sb_key lease_key(const sb_lease *lease)
{
    return sb_key_format("%s%016" PRIx64, lease->place.prefix.text, lease->holder.id);
}

typedef struct root_message {
    Pb__Root root;
    Pb__Ref manifest;
} root_message;

static sb_bytes lease_put(const sb_lease *lease, const sb_lease_terms *terms, bool released,
                          sb_edit *edit)
{
    SB_AUTO_FREE root_message *storage = calloc(terms->root_count + 1, sizeof(*storage));
    SB_AUTO_FREE Pb__Root **roots = calloc(terms->root_count + 1, sizeof(void *));
    if (!storage || !roots) {
        edit->failed = true;
        return (sb_bytes){0};
    }
    for (size_t i = 0; i < terms->root_count; i++) {
        roots[i] = &storage[i].root;
        pb__root__init(roots[i]);
        roots[i]->manifest = sb_ref_to_message(terms->roots[i].manifest, &storage[i].manifest);
        roots[i]->id = (char *)terms->roots[i].id;
    }

    Pb__Holder holder;
    Pb__Lease message = PB__LEASE__INIT;
    message.holder = sb_holder_to_message(&lease->holder, &holder);
    message.roots = roots;
    message.n_roots = terms->root_count;
    message.released = released;
    message.runs_guest = lease->runs_guest;
    message.session = terms->writer.session;
    message.first_sequence = terms->writer.first_sequence;
    message.series = (char *)(terms->writer.series ? terms->writer.series : "");
    message.writer = terms->writer.lock_id;
    return sb_edit_set(edit, lease_key(lease).text, &message.base);
}

static int step_apply(sb_lease *lease, const sb_lease_terms *terms, step kind, sbckpt_error *error)
{
    SB_AUTO_EDIT sb_edit edit = {.frees_space = true};
    sb_holder_beat(&lease->holder);
    sb_edit_guard(&edit, lease_key(lease).text, sb_buffer_bytes(&lease->stored));
    if (kind == STEP_SHRINK || kind == STEP_REMOVE)
        sb_lease_guard_unread(&lease->place, &edit);
    sb_bytes value = kind == STEP_REMOVE
                         ? sb_edit_set(&edit, lease_key(lease).text, NULL)
                         : lease_put(lease, terms, kind == STEP_MARK_RELEASED, &edit);
    SB_TRY(sb_edit_apply(lease->store, lease->place.table.text, &edit, error));

    /* Without memory the guard will fail, and the value be read back. */
    sb_buffer_free(&lease->stored);
    sb_buffer_put(&lease->stored, value.data, value.length);
    return 0;
}

/* Only its holder writes a lease, so another value is an earlier write that timed out. */
static int lease_write(sb_lease *lease, const sb_lease_terms *terms, step kind, sbckpt_error *error)
{
    while (lease->held) {
        int result = step_apply(lease, terms, kind, error);
        if (result != -ECANCELED)
            return result;

        SB_AUTO_BUFFER sb_buffer found = {0};
        SB_TRY(sb_table_get(lease->store, lease->place.table.text, lease_key(lease).text, &found,
                            error));
        if (found.length > 0 &&
            sb_bytes_equal(sb_buffer_bytes(&found), sb_buffer_bytes(&lease->stored)))
            return sb_fail(error, -EAGAIN, "a collector is reading the catalog");
        lease->held = found.length > 0;
        sb_buffer before = lease->stored;
        lease->stored = found;
        found = before;
    }
    return sb_fail(error, -ESTALE, "this process was silent for so long that gc ended its lease");
}

/* `terms` may point into the lease. */
static int terms_set(sb_lease *lease, const sb_lease_terms *terms, const sb_root *extra,
                     sbckpt_error *error)
{
    sb_root *roots = calloc(terms->root_count + 1, sizeof(*roots));
    if (!roots)
        return sb_fail_memory(error);
    for (size_t i = 0; i < terms->root_count; i++)
        roots[i] = terms->roots[i];
    if (extra)
        roots[terms->root_count] = *extra;
    free((void *)lease->terms.roots);
    lease->terms = (sb_lease_terms){roots, terms->root_count + (extra != NULL), terms->writer};
    return 0;
}

int sb_lease_renew(sb_lease *lease, sbckpt_error *error)
{
    SB_LOCKED(&lease->lock);
    uint64_t sent_ns = sb_now_ns();
    SB_TRY(lease_write(lease, &lease->terms, STEP_GROW, error));
    lease->renewed_ns = sent_ns;
    return 0;
}

void sb_lease_note_guest(sb_lease *lease, bool runs_guest)
{
    if (!lease)
        return;
    lease->runs_guest = runs_guest;
    sb_ticker_kick(&lease->ticker);
}

bool sb_lease_is_overdue(const sb_lease *lease)
{
    uint64_t renewed_ns = lease->renewed_ns;
    return sb_now_ns() - renewed_ns >= SB_BEATS_MISSED_MIN * lease->ticker.period_ns;
}

/* If the write fails it may still have landed, so the root stays: a renewal never shrinks it. */
int sb_lease_add_root(sb_lease *lease, const sb_root *root, sbckpt_error *error)
{
    SB_LOCKED(&lease->lock);
    SB_TRY(terms_set(lease, &lease->terms, root, error));
    return lease_write(lease, &lease->terms, STEP_GROW, error);
}

int sb_lease_shrink(sb_lease *lease, const sb_lease_terms *terms, sbckpt_error *error)
{
    SB_LOCKED(&lease->lock);
    SB_TRY(lease_write(lease, terms, STEP_SHRINK, error));
    return terms_set(lease, terms, NULL, error);
}

/* Each try has a new key, so that a late write can never bring a removed lease back. */
int sb_lease_retake(sb_lease *lease, const sb_lease_terms *terms, sbckpt_error *error)
{
    SB_LOCKED(&lease->lock);
    lease->held = false;
    lease->holder = sb_holder_new(sb_lease_duration_ns(lease->store));
    lease->place = sb_lease_place_of_series(
        lease->store,
        terms->writer.series ? terms->writer.series : sb_root_series_name(terms->roots).text);
    sb_buffer_free(&lease->stored);
    SB_TRY(terms_set(lease, terms, NULL, error));
    SB_TRY(step_apply(lease, terms, STEP_GROW, error));
    lease->held = true;
    return 0;
}

void sb_lease_release(sb_lease *lease)
{
    SB_LOCKED(&lease->lock);
    if (lease_write(lease, &lease->terms, STEP_REMOVE, NULL) == -EAGAIN)
        lease_write(lease, &lease->terms, STEP_MARK_RELEASED, NULL);
    lease->held = false;
}

static void lease_tick(void *opaque)
{
    sb_lease *lease = opaque;
    if (sb_lease_renew(lease, NULL) == -ESTALE && lease->on_lapse)
        lease->on_lapse(lease->opaque);
}

int sb_lease_take(sbckpt_store *store, const sb_lease_terms *terms, sb_lapse_fn *on_lapse,
                  void *opaque, sb_lease **result, sbckpt_error *error)
{
    sb_lease *lease = malloc(sizeof(*lease));
    if (!lease)
        return sb_fail_memory(error);
    *lease = (sb_lease){
        .store = store, .on_lapse = on_lapse, .opaque = opaque, .lock = PTHREAD_MUTEX_INITIALIZER};
    lease->renewed_ns = sb_now_ns();
    *result = lease;

    int code = sb_lease_retake(lease, terms, error);
    if (code == 0)
        code = sb_ticker_start(&lease->ticker, &store->clock, lease->holder.duration_ns / SB_BEATS,
                               lease_tick, lease, error);
    if (code != 0) {
        sb_lease_release(lease);
        sb_lease_free(SB_STEAL(*result));
    }
    return code;
}

void sb_lease_free(sb_lease *lease)
{
    if (!lease)
        return;
    sb_ticker_stop(&lease->ticker);
    sb_buffer_free(&lease->stored);
    free((void *)lease->terms.roots);
    free(lease);
}
