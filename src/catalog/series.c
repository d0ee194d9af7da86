/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reads a series' record, and changes it by compare-and-swap: a change is worked out on a copy,
 * sent under a guard on the stored bytes, and worked out again if another came first.
 */
#include "catalog/series.h"

sb_key sb_series_prefix(const sb_series *series, sb_key_kind kind)
{
    return sb_key_format("%c/%016" PRIx64 "/", (char)kind, series->id);
}

sb_key sb_series_key(const sb_series *series, sb_key_kind kind, uint64_t number)
{
    return sb_key_format("%s%016" PRIx64, sb_series_prefix(series, kind).text, number);
}

uint64_t sb_key_number(const char *key)
{
    const char *slash = strrchr(key, '/');
    if (!slash || strspn(slash + 1, "0123456789abcdef") != 16 || slash[17])
        return 0;
    return strtoull(slash + 1, NULL, 16);
}

uint64_t sb_key_series_id(const char *key)
{
    return strtoull(key + strlen(SB_ENTRY_PREFIX), NULL, 16);
}

static sb_key record_key(const char *name)
{
    return sb_key_format(SB_SERIES_PREFIX "%s", name);
}

void sb_series_init(sb_series *series, const char *name)
{
    *series = (sb_series){.shard = sb_shard_name(sb_shard_of(name))};
    snprintf(series->name, sizeof(series->name), "%s", name);
}

void sb_series_set_stored(sb_series *series, sb_bytes value)
{
    series->stored_length = sb_min(value.length, sizeof(series->stored));
    if (value.length > 0)
        memcpy(series->stored, value.data, series->stored_length);
}

int sb_series_parse(const sbckpt_store *store, const sb_pair *pair, sb_series *series,
                    sbckpt_error *error)
{
    const char *name = pair->key + strlen(SB_SERIES_PREFIX);
    sb_series_init(series, name);
    if (pair->value.length == 0)
        return 0;

    SB_AUTO_MESSAGE Pb__Series *record = NULL;
    SB_TRY(sb_value_open(store, series->shard.text, pair, &pb__series__descriptor, &record, error));
    if (record->id == 0 || pair->value.length > sizeof(series->stored) ||
        record->journal_first > record->journal_end ||
        (record->latest | record->settled | record->reserved | record->bundled_end) > INT64_MAX ||
        sbckpt_series_name_check(name, NULL) != 0)
        return sb_value_invalid(store, series->shard.text, pair->key, error);

    series->id = record->id;
    series->revision = record->revision;
    series->snapshot_count = record->snapshot_count;
    series->latest = record->latest;
    series->latest_checkpoint = record->latest_checkpoint;
    series->settled = record->settled;
    series->reserved = record->reserved;
    series->removals = record->removals;
    series->bundled_end = record->bundled_end;
    series->writer = sb_holder_from_message(record->writer);
    series->fenced = record->fenced;
    series->lent = record->lent;
    series->journal_base = sb_ref_from_message(record->journal_base);
    series->journal_first = record->journal_first;
    series->journal_end = record->journal_end;
    series->writer_receipt = record->writer_receipt;
    series->receipt_count = sb_min(record->n_receipts, SB_RECEIPTS);
    for (size_t i = 0; i < series->receipt_count; i++)
        series->receipts[i] = record->receipts[i];
    sb_series_set_stored(series, pair->value);
    return 0;
}

static void record_put(sb_series *series, sb_edit *edit)
{
    Pb__Holder writer;
    Pb__Ref journal_base;
    Pb__Series record = PB__SERIES__INIT;
    record.id = series->id;
    record.revision = ++series->revision;
    record.snapshot_count = series->snapshot_count;
    record.latest = series->latest;
    record.latest_checkpoint = series->latest_checkpoint;
    record.settled = series->settled;
    record.reserved = series->reserved;
    record.removals = series->removals;
    record.bundled_end = series->bundled_end;
    record.writer = sb_holder_to_message(&series->writer, &writer);
    record.fenced = series->fenced;
    record.lent = series->lent;
    record.journal_base = sb_ref_to_message(series->journal_base, &journal_base);
    record.journal_first = series->journal_first;
    record.journal_end = series->journal_end;
    record.writer_receipt = series->writer_receipt;
    record.receipts = series->receipts;
    record.n_receipts = series->receipt_count;
    sb_series_set_stored(series, sb_edit_set(edit, record_key(series->name).text, &record.base));
}

static void record_remove(const sb_series *series, sb_series *next, sb_edit *edit)
{
    const sb_key_kind kinds[] = {SB_KEY_ENTRY,   SB_KEY_CHECKPOINT,   SB_KEY_TAG,    SB_KEY_JOURNAL,
                                 SB_KEY_REQUEST, SB_KEY_BARRIER_SLOT, SB_KEY_SESSION};
    for (size_t i = 0; i < SB_COUNT(kinds); i++)
        sb_edit_remove_prefix(edit, sb_series_prefix(series, kinds[i]).text);
    sb_edit_set(edit, record_key(series->name).text, NULL);
    sb_series_init(next, series->name);
}

int sb_series_load(sbckpt_store *store, const char *name, sb_series *series, sbckpt_error *error)
{
    SB_TRY(sbckpt_series_name_check(name, error));
    sb_series_init(series, name);
    return sb_series_reload(store, series, error);
}

int sb_series_reload(sbckpt_store *store, sb_series *series, sbckpt_error *error)
{
    sb_series fresh;
    sb_key key = record_key(series->name);
    SB_AUTO_BUFFER sb_buffer value = {0};
    SB_TRY(sb_table_get(store, series->shard.text, key.text, &value, error));
    SB_TRY(sb_series_parse(store, &(sb_pair){key.text, sb_buffer_bytes(&value)}, &fresh, error));
    *series = fresh;
    return 0;
}

int sb_series_unknown(const sbckpt_store *store, const char *name, sbckpt_error *error)
{
    return sb_fail(error, -ENOENT, "there is no series %s in %s", name, store->backend->location);
}

sbckpt_series_info sb_series_info(const sb_series *series)
{
    return (sbckpt_series_info){
        .name = series->name,
        .snapshot_count = series->snapshot_count,
        .latest = series->latest,
        .latest_checkpoint = series->latest_checkpoint,
        .writer = sb_holder_looks_alive(&series->writer) ? series->writer.name : NULL,
        .has_journal = !sb_ref_is_hole(series->journal_base),
    };
}

static void receipt_push(sb_series *series, uint64_t receipt)
{
    memmove(series->receipts + 1, series->receipts, (SB_RECEIPTS - 1) * sizeof(receipt));
    series->receipts[0] = receipt;
    series->receipt_count = sb_min(series->receipt_count + 1, SB_RECEIPTS);
}

/* A change is the writer's own if it takes the series, or carries a heartbeat. */
static void receipt_add(const sb_series *before, sb_series *next, uint64_t receipt)
{
    bool is_same_writer = next->writer.id == before->writer.id;
    if (!is_same_writer && next->writer_receipt != 0) {
        receipt_push(next, next->writer_receipt);
        next->writer_receipt = 0;
    }
    if (next->writer.id != 0 && (!is_same_writer || next->writer.beat != before->writer.beat))
        next->writer_receipt = receipt;
    else
        receipt_push(next, receipt);
}

static bool receipt_is_in(const sb_series *series, uint64_t receipt)
{
    bool found = series->writer_receipt == receipt;
    for (size_t i = 0; i < series->receipt_count; i++)
        found |= series->receipts[i] == receipt;
    return found;
}

/* Stores `next` in place of `series`. -ECANCELED, with `series` reloaded, if another was first. */
static int record_replace(sbckpt_store *store, sb_series *series, sb_series *next, sb_edit *edit,
                          sbckpt_error *error)
{
    uint64_t id = series->id, receipt = sb_random_id();
    sb_edit_guard(edit, record_key(series->name).text,
                  (sb_bytes){series->stored, series->stored_length});
    if (next->id != 0) {
        receipt_add(series, next, receipt);
        record_put(next, edit);
    } else {
        record_remove(series, next, edit);
    }
    int result = sb_edit_send(store, series->shard.text, edit, error);
    if (result != -ECANCELED)
        return result;
    SB_TRY(sb_series_reload(store, series, error));
    /* A removal leaves no receipt, but a series that is gone is what it was for. */
    bool has_landed = next->id != 0 ? receipt_is_in(series, receipt) : series->id != id;
    return has_landed ? 0 : result;
}

int sb_series_change(sbckpt_store *store, sb_series *series, sb_series_change_fn *change,
                     void *opaque, sbckpt_error *error)
{
    for (;;) {
        sb_series next = *series;
        SB_AUTO_EDIT sb_edit edit = {0};
        SB_TRY(change(opaque, &next, &edit, error));
        int result = record_replace(store, series, &next, &edit, error);
        if (result == 0)
            *series = next;
        if (result != -ECANCELED)
            return result;
    }
}

int sb_series_update(sbckpt_store *store, const char *name, sb_series_change_fn *change,
                     void *opaque, sbckpt_error *error)
{
    sb_series series;
    SB_TRY(sb_series_load(store, name, &series, error));
    int result = sb_series_change(store, &series, change, opaque, error);
    return result == -EALREADY ? 0 : result;
}

static int lent_set(void *id, sb_series *next, sb_edit *edit, sbckpt_error *error)
{
    (void)error;
    if (next->id != *(const uint64_t *)id || next->lent)
        return -EALREADY;
    edit->frees_space = true; /* a reader may need it to keep its lease */
    next->lent = true;
    return 0;
}

int sb_series_lend(sbckpt_store *store, const char *name, uint64_t id, sbckpt_error *error)
{
    return sb_series_update(store, name, lent_set, &id, error);
}

static uint64_t topic_of(const sb_series *series, sb_audience audience)
{
    return sb_text_hash(series->name) + audience;
}

void sb_series_notify(sbckpt_store *store, const sb_series *series, sb_audience audience)
{
    store->backend->ops->notify(store->backend, series->shard.text, topic_of(series, audience));
}

sb_watch *sb_series_watch(sbckpt_store *store, const sb_series *series, sb_audience audience,
                          sb_notify_fn *on_notify, void *opaque)
{
    return store->backend->ops->watch(store->backend, series->shard.text,
                                      topic_of(series, audience), on_notify, opaque);
}
