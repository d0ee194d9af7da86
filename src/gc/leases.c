/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Reads the tables of leases, watches those that look lapsed, and ends those of dead holders. */
#include "gc/leases.h"

#include "catalog/list.h"

static void lease_free(sb_seen_lease *lease)
{
    sb_buffer_free(&lease->stored);
    sb_message_free_pointer(&lease->message);
}

void sb_lease_list_free(sb_lease_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        lease_free(&list->items[i]);
    free(list->items);
    *list = (sb_lease_list){0};
}

static bool message_is_valid(const Pb__Lease *message)
{
    bool valid = message->holder && message->holder->id != 0 &&
                 (message->session == 0 || sbckpt_series_name_check(message->series, NULL) == 0);
    for (size_t i = 0; valid && i < message->n_roots; i++) {
        sb_id id;
        const char *text = message->roots[i]->id;
        valid = sb_id_parse(text, &id, NULL) == 0 || sbckpt_series_name_check(text, NULL) == 0;
    }
    return valid;
}

typedef struct reading {
    sbckpt_store *store;
    sb_collector_lock *lock;
    sb_lease_list *list;
    bool keeps_damaged; /* with no message, and a holder of whom nothing is known */
    sbckpt_error *error;
    sb_lease_place place; /* that is being read */
} reading;

/* Narrows a table's place to that of a series, whose name is in `key` between two slashes. */
static sb_lease_place place_of_key(const reading *job, const char *key)
{
    const char *name = key + strlen(SB_LEASE_PREFIX);
    sb_key series = sb_key_format("%.*s", (int)strcspn(name, "/"), name);
    sb_lease_place place = sb_lease_place_of_series(job->store, series.text);
    place.table = job->place.table;
    return place;
}

static int lease_parse(const reading *job, const sb_pair *pair, Pb__Lease **result)
{
    SB_AUTO_MESSAGE Pb__Lease *message = NULL;
    SB_TRY(sb_value_open(job->store, job->place.table.text, pair, &pb__lease__descriptor, &message,
                         job->error));
    if (!message_is_valid(message))
        return sb_value_invalid(job->store, job->place.table.text, pair->key, job->error);
    *result = SB_STEAL(message);
    return 0;
}

static int lease_accept(void *opaque, const sb_pair *pair)
{
    const reading *job = opaque;
    sb_lease_list *list = job->list;
    SB_AUTO_MESSAGE Pb__Lease *message = NULL;
    int result = lease_parse(job, pair, &message);
    if (result != 0 && !(result == -EBADMSG && job->keeps_damaged))
        return result;
    if (!SB_ARRAY_GROW(list->items, list->capacity, list->count))
        return sb_fail_memory(job->error);

    sb_holder unknown = {
        .id = 1, .duration_ns = sb_lease_duration_ns(job->store), .beat_time_ns = sb_wall_ns()};
    sb_seen_lease *lease = &list->items[list->count++];
    *lease = (sb_seen_lease){place_of_key(job, pair->key), sb_key_format("%s", pair->key),
                             .holder = message ? sb_holder_from_message(message->holder) : unknown};
    lease->message = SB_STEAL(message);
    sb_buffer_put(&lease->stored, pair->value.data, pair->value.length);
    return lease->stored.failed ? sb_fail_memory(job->error)
                                : sb_collector_lock_beat(job->lock, job->error);
}

static int leases_scan(reading job, const char *series)
{
    for (unsigned shard = 0; shard < (series ? 1 : sb_lease_table_count(job.store)); shard++) {
        job.place = series ? sb_lease_place_of_series(job.store, series)
                           : sb_lease_place_of_table(job.store, shard);
        SB_TRY(sb_table_scan(job.store, job.place.table.text, job.place.prefix.text, "", 0,
                             lease_accept, &job, job.error));
    }
    return 0;
}

int sb_leases_read(sbckpt_store *store, const char *series, sb_collector_lock *lock,
                   sb_lease_list *list, sbckpt_error *error)
{
    return leases_scan((reading){store, lock, list, .error = error}, series);
}

static bool is_released(const sb_seen_lease *lease)
{
    return lease->message && lease->message->released;
}

/* A living holder mends a damaged lease with its next beat. */
static bool looks_lapsed(const sb_seen_lease *lease)
{
    return !lease->message || is_released(lease) || !sb_holder_looks_fresh(&lease->holder) ||
           sb_watchdog_look(&(sb_watchdog){0}, &lease->holder) == SB_LIFE_DEAD;
}

/* Keeps only the leases that look lapsed, or only those that do not. */
static void list_filter(sb_lease_list *list, bool lapsed)
{
    size_t kept = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (looks_lapsed(&list->items[i]) == lapsed)
            list->items[kept++] = list->items[i];
        else
            lease_free(&list->items[i]);
    }
    list->count = kept;
}

size_t sb_lease_list_drop_lapsed(sb_lease_list *list)
{
    size_t before = list->count;
    list_filter(list, false);
    return before - list->count;
}

/*
 * Fences the writer, which can then publish only after it has renewed its lease. The record is
 * rewritten even if it is fenced already, since an update that lifts the fence may be on its way.
 */
static int fence_set(void *writer_id, sb_series *next, sb_edit *edit, sbckpt_error *error)
{
    (void)error;
    if (next->id == 0 || next->writer.id != *(const uint64_t *)writer_id)
        return -EALREADY;
    next->fenced = true;
    edit->frees_space = true;
    return 0;
}

static int series_fence(void *opaque, const sb_series *series)
{
    const reading *job = opaque;
    uint64_t id = series->writer.id;
    return id ? sb_series_update(job->store, series->name, fence_set, &id, job->error) : 0;
}

int sb_writers_fence(sbckpt_store *store, sbckpt_error *error)
{
    return sb_series_scan(store, series_fence, &(reading){store, .error = error}, error);
}

static int lease_has_changed(sbckpt_store *store, const sb_seen_lease *lease, bool *changed,
                             sbckpt_error *error)
{
    SB_AUTO_BUFFER sb_buffer value = {0};
    SB_TRY(sb_table_get(store, lease->place.table.text, lease->key.text, &value, error));
    *changed = !sb_bytes_equal(sb_buffer_bytes(&value), sb_buffer_bytes(&lease->stored));
    return 0;
}

/* Ends the lease, unless it changes first. */
static int lease_end(sb_throttle *throttle, const sb_seen_lease *lease, uint64_t *ended,
                     sbckpt_error *error)
{
    Pb__Lease *message = lease->message;
    if (!message) /* it may be any writer's */
        SB_TRY(sb_writers_fence(throttle->store, error));
    else if (message->session != 0 && !message->released)
        SB_TRY(
            sb_series_update(throttle->store, message->series, fence_set, &message->writer, error));

    SB_AUTO_EDIT sb_edit edit = {.frees_space = true};
    sb_edit_guard(&edit, lease->key.text, sb_buffer_bytes(&lease->stored));
    sb_lease_guard_unread(&lease->place, &edit);
    sb_edit_set(&edit, lease->key.text, NULL);
    for (bool changed = false; !changed;) {
        int result = sb_edit_apply(throttle->store, lease->place.table.text, &edit, error);
        *ended += result == 0;
        if (result != -ECANCELED)
            return result;
        SB_TRY(sb_collector_lock_outwait(throttle, &lease->place, error));
        SB_TRY(lease_has_changed(throttle->store, lease, &changed, error));
    }
    return 0;
}

typedef struct suspect {
    sb_watchdog watchdog;
    bool is_settled;
} suspect;

static int suspect_look(sb_throttle *throttle, const sb_seen_lease *lease, suspect *state,
                        uint64_t *ended, sbckpt_error *error)
{
    SB_TRY(lease_has_changed(throttle->store, lease, &state->is_settled, error));
    if (state->is_settled ||
        (!is_released(lease) && sb_watchdog_look(&state->watchdog, &lease->holder) != SB_LIFE_DEAD))
        return 0;
    state->is_settled = true;
    return lease_end(throttle, lease, ended, error);
}

int sb_leases_reap(sb_throttle *throttle, const char *series, uint64_t *ended, sbckpt_error *error)
{
    SB_CLEANUP(sb_lease_list_free) sb_lease_list list = {0};
    SB_TRY(leases_scan((reading){throttle->store, &(sb_collector_lock){0}, &list, true, error},
                       series));
    list_filter(&list, true);
    SB_AUTO_FREE suspect *suspects = calloc(list.count + 1, sizeof(*suspects));
    if (!suspects)
        return sb_fail_memory(error);

    for (uint64_t pause_ns = 0; pause_ns != UINT64_MAX;) {
        SB_TRY(sb_throttle_sleep(throttle, pause_ns, error));
        pause_ns = UINT64_MAX;
        for (size_t i = 0; i < list.count; i++) {
            if (!suspects[i].is_settled)
                SB_TRY(suspect_look(throttle, &list.items[i], &suspects[i], ended, error));
            if (!suspects[i].is_settled)
                pause_ns = sb_min(pause_ns, sb_watchdog_period_ns(&list.items[i].holder));
        }
    }
    return 0;
}
