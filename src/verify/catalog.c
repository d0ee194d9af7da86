/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Checks the catalog. It goes on past whatever is wrong, to list all the roots that are left. */
#include "verify/verify.h"

#include "catalog/cut.h"
#include "catalog/orphans.h"
#include "util/parallel.h"

typedef struct inspection {
    sb_verifier *job;
    const char *table;
    const sb_series *series;
    const char *name; /* of the series; the job owns this copy */
    uint64_t count;
    size_t damaged_records;
    sbckpt_error cause;
    int fatal; /* a callback's own failure, which is no problem of the table */
} inspection;

/* Turns `result`, with its message in `cause`, into a report. `series` may be NULL. */
static int failure_report(inspection *look, int result, const char *series, uint64_t number)
{
    if (result == 0 || look->fatal)
        return look->fatal;
    if (result != -EBADMSG && !sb_is_unreachable(result))
        return look->fatal = sb_fail_with(look->job->error, &look->cause);

    bool exists;
    sbckpt_harm harm = result == -EBADMSG ? SBCKPT_HARM_DAMAGED : SBCKPT_HARM_UNREACHABLE;
    sbckpt_problem problem = {look->table, harm, true, look->cause.message};
    if (result == -EBADMSG &&
        sb_store_has_table(look->job->store, look->table, &exists, NULL) == 0 && !exists)
        problem.harm = SBCKPT_HARM_MISSING;
    look->fatal = sb_verify_report_problem(look->job, &problem);
    if (series && !look->fatal)
        look->fatal =
            sb_verify_report_affected(look->job, series, number, (sbckpt_affected){.harm = harm});
    return look->fatal;
}

static int root_add(inspection *look, uint64_t number, sb_ref manifest)
{
    sb_verifier *job = look->job;
    job->totals.snapshots += number != 0;
    return look->fatal =
               SB_APPEND(job->error, &job->roots, (sb_suspect){look->name, number, manifest});
}

static int name_keep(inspection *look, const char *name)
{
    sb_verifier *job = look->job;
    if (!SB_ARRAY_GROW(job->names.items, job->names.capacity, job->names.count) ||
        !(job->names.items[job->names.count] = strdup(name)))
        return look->fatal = sb_fail_memory(job->error);
    look->name = job->names.items[job->names.count++];
    return 0;
}

static int member_check(inspection *look, const sb_entry *group, const char *id)
{
    sbckpt_store *store = look->job->store;
    SB_AUTO_ENTRY sb_entry member = {0};
    int result = sb_cut_load_member(store, group->message->cut, id, &member, &look->cause);
    if (result == -ENOENT)
        return sb_cut_judge_loss(store, group, &look->cause);
    if (result != 0 || look->job->is_of_store)
        return result;
    inspection own = {look->job};
    result = name_keep(&own, member.series);
    return look->fatal = result ? result : root_add(&own, member.info.number, member.manifest);
}

static int snapshot_add(inspection *look, const sb_entry *entry)
{
    for (size_t i = 0; i < entry->info.member_count; i++) {
        int result = member_check(look, entry, entry->info.members[i]);
        SB_TRY(failure_report(look, result, look->name, entry->info.number));
    }
    return root_add(look, entry->info.number, entry->manifest);
}

static int entry_accept(void *opaque, const sb_pair *pair)
{
    inspection *look = opaque;
    SB_AUTO_ENTRY sb_entry entry = {0};
    look->count++;
    int result = sb_entry_parse(look->job->store, look->series, pair, &entry, &look->cause);
    return result ? failure_report(look, result, look->name, sb_key_number(pair->key))
                  : snapshot_add(look, &entry);
}

static int value_check(inspection *look, const sb_pair *pair)
{
    look->count++;
    if (!sb_checksum_verify(pair->value, sb_text_hash(pair->key)).failed)
        return 0;
    return sb_value_invalid(look->job->store, look->table, pair->key, &look->cause);
}

static int journal_accept(void *opaque, const sb_pair *pair)
{
    inspection *look = opaque;
    return failure_report(look, value_check(look, pair), look->name, 0);
}

/* What is known of damage can be found again, so a bad entry of that table is dropped. */
static int value_accept(void *opaque, const sb_pair *pair)
{
    inspection *look = opaque;
    int result = value_check(look, pair);
    if (result != 0 && strcmp(look->table, SB_DAMAGE_TABLE) == 0 &&
        sb_has_prefix(pair->key, SB_PACK_PREFIX))
        sb_table_remove(look->job->store, look->table, pair, NULL);
    return failure_report(look, result, NULL, 0);
}

static int keys_scan(inspection *look, const char *prefix, sb_pair_fn *on_pair)
{
    look->count = 0;
    return sb_table_scan(look->job->store, look->table, prefix, "", 0, on_pair, look, &look->cause);
}

static int numbered_scan(inspection *look, sb_key_kind kind, sb_pair_fn *on_pair)
{
    look->count = 0;
    return sb_numbered_scan(look->job->store, look->table,
                            sb_series_prefix(look->series, kind).text, "", 0, on_pair, look,
                            &look->cause);
}

/* The record's counts are compared only if they held throughout. */
static int series_keys_check(inspection *look)
{
    const sb_series *before = look->series;
    SB_TRY(numbered_scan(look, SB_KEY_ENTRY, entry_accept));
    uint64_t entries = look->count;
    SB_TRY(keys_scan(look, sb_series_prefix(before, SB_KEY_JOURNAL).text, journal_accept));
    uint64_t journal_entries = look->count;
    SB_TRY(keys_scan(look, sb_series_prefix(before, SB_KEY_TAG).text, value_accept));
    SB_TRY(numbered_scan(look, SB_KEY_CHECKPOINT, value_accept));
    if (entries == before->snapshot_count &&
        journal_entries == before->journal_end - before->journal_first)
        return 0;

    sb_series after = *before;
    SB_TRY(sb_series_reload(look->job->store, &after, &look->cause));
    if (after.id != before->id || after.removals != before->removals ||
        after.snapshot_count != before->snapshot_count ||
        after.journal_first != before->journal_first || after.journal_end != before->journal_end)
        return 0;
    return sb_fail(&look->cause, -EBADMSG, "%s in %s is damaged: it lacks entries of the series %s",
                   look->table, look->job->store->info.location, before->name);
}

static int series_check(sb_verifier *job, const sb_series *series)
{
    inspection look = {job, series->shard.text, series};
    SB_TRY(name_keep(&look, series->name));
    if (!sb_ref_is_hole(series->journal_base))
        SB_TRY(root_add(&look, 0, series->journal_base));
    return failure_report(&look, series_keys_check(&look), look.name, 0);
}

static int record_accept(void *opaque, const sb_pair *pair)
{
    inspection *look = opaque;
    sb_series series;
    int result = sb_series_parse(look->job->store, pair, &series, &look->cause);
    if (result == 0)
        return look->fatal = series_check(look->job, &series);
    look->damaged_records++;
    bool has_name = sbckpt_series_name_check(series.name, NULL) == 0;
    return failure_report(look, result, has_name ? series.name : NULL, 0);
}

/* A damaged record, which has been reported, accounts for one orphan. */
static int shard_check(inspection *look)
{
    sbckpt_store *store = look->job->store;
    SB_AUTO_ARRAY sb_orphans orphans = {0};
    SB_TRY(keys_scan(look, SB_SERIES_PREFIX, record_accept));
    SB_TRY(sb_orphans_find(store, look->table, &orphans, &look->cause));
    if (orphans.count <= look->damaged_records)
        return 0;
    return sb_fail(&look->cause, -EBADMSG,
                   "%s in %s is damaged: it has snapshots whose series has lost its record",
                   look->table, store->info.location);
}

typedef struct table_probe {
    sb_table_name name;
    inspection look;
    int result;
} table_probe;

/* It never fails, so that every table is tried, and those that time out do so together. */
static int table_try(void *tables, size_t index, sbckpt_error *error)
{
    (void)error;
    table_probe *table = (table_probe *)tables + index;
    SB_AUTO_MESSAGE Pb__Store *record = NULL;
    table->result = sb_table_get_message(table->look.job->store, table->name.text, "store",
                                         &pb__store__descriptor, &record, &table->look.cause);
    return 0;
}

static int tables_check(sb_verifier *job)
{
    table_probe tables[SB_PARTS_MAX];
    unsigned count = sb_store_part_count(job->store);
    for (unsigned i = 0; i < count; i++)
        tables[i] = (table_probe){sb_store_part_name(job->store, i), {job, tables[i].name.text}};
    sb_parallel_for("sbckpt-verify", count, count, table_try, tables, NULL);

    for (unsigned i = 0; i < count; i++) {
        inspection *look = &tables[i].look;
        int result = tables[i].result;
        if (!sb_is_unreachable(result)) {
            sbckpt_error first = look->cause;
            int scanned = i < SB_SHARDS ? shard_check(look) : keys_scan(look, "", value_accept);
            if (scanned != 0)
                result = scanned;
            else
                look->cause = first;
        }
        SB_TRY(failure_report(look, result, NULL, 0));
    }
    return 0;
}

/* Returns a failure to read the catalog with its message in `cause`. */
static int scope_check(inspection *look, const sb_id *id, bool is_series, sb_series *series)
{
    sbckpt_store *store = look->job->store;
    SB_TRY(sb_series_load(store, id->series, series, &look->cause));
    if (is_series && !sb_series_has_begun(series))
        return sb_series_unknown(store, id->series, &look->cause);
    if (is_series)
        return look->fatal = series_check(look->job, series);

    SB_AUTO_ENTRY sb_entry entry = {0};
    SB_TRY(sb_entry_look(store, id, series, &entry, &look->cause));
    if (!entry.message)
        return sb_entry_unknown(store, id, series, &look->cause);
    SB_TRY(name_keep(look, series->name));
    return snapshot_add(look, &entry);
}

int sb_verify_catalog(sb_verifier *job, const char *id_or_series)
{
    job->is_of_store = !id_or_series;
    if (!id_or_series)
        return tables_check(job);
    sb_id id = {0};
    bool is_series = !strchr(id_or_series, '@');
    SB_TRY(is_series ? sbckpt_series_name_check(id_or_series, job->error)
                     : sb_id_read(job->store, id_or_series, &id, job->error));
    if (is_series)
        stpcpy(id.series, id_or_series);
    sb_series series;
    inspection look = {job, series.shard.text};
    return failure_report(&look, scope_check(&look, &id, is_series, &series), id.series, id.number);
}
