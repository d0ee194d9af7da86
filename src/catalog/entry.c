/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Parses, finds and adds entries. An entry is checked whole as it is parsed, so that its users can
 * trust the names and the ids in it.
 */
#include "catalog/entry.h"

#include <ctype.h>

#include "catalog/cut.h"

void sb_entry_free(sb_entry *entry)
{
    sb_message_free_pointer(&entry->message);
    entry->message = NULL;
}

static sbckpt_stats stats_from_message(const Pb__Stats *stats)
{
    if (!stats)
        return (sbckpt_stats){0};
    return (sbckpt_stats){
        .pause_ns = stats->pause_ns,
        .stable_ns = stats->stable_ns,
        .dirty_pages =
            stats->zero_pages + stats->duplicate_pages + stats->delta_pages + stats->whole_pages,
        .zero_pages = stats->zero_pages,
        .duplicate_pages = stats->duplicate_pages,
        .delta_pages = stats->delta_pages,
        .whole_pages = stats->whole_pages,
        .precopied_pages = stats->precopied_pages,
        .cow_pages = stats->cow_pages,
        .stored_bytes = stats->stored_bytes,
        .metadata_bytes = stats->metadata_bytes,
    };
}

static Pb__Stats stats_to_message(const sbckpt_stats *stats)
{
    Pb__Stats message = PB__STATS__INIT;
    message.pause_ns = stats->pause_ns;
    message.stable_ns = stats->stable_ns;
    message.zero_pages = stats->zero_pages;
    message.duplicate_pages = stats->duplicate_pages;
    message.delta_pages = stats->delta_pages;
    message.whole_pages = stats->whole_pages;
    message.precopied_pages = stats->precopied_pages;
    message.cow_pages = stats->cow_pages;
    message.stored_bytes = stats->stored_bytes;
    message.metadata_bytes = stats->metadata_bytes;
    return message;
}

static bool ties_are_valid(const Pb__Entry *message)
{
    if (message->kind != SBCKPT_GROUP)
        return message->n_members == 0 && (!message->cut || sb_cut_is_valid(message->cut));
    sb_id member;
    bool valid = sb_cut_is_valid(message->cut) && message->n_members > 0 &&
                 message->n_members <= SBCKPT_MEMBERS_MAX;
    for (size_t i = 0; valid && i < message->n_members; i++)
        valid = sb_id_parse(message->members[i], &member, NULL) == 0 && member.number != 0;
    return valid;
}

/* What is printed or passed on as a name must be one. */
static bool message_is_valid(const Pb__Entry *message)
{
    sb_id parent;
    bool valid = !sb_ref_is_hole(sb_ref_from_message(message->manifest)) &&
                 ties_are_valid(message) &&
                 (!*message->parent || sb_id_parse(message->parent, &parent, NULL) == 0);
    for (size_t i = 0; valid && i < message->n_tags; i++)
        valid = sbckpt_tag_name_check(message->tags[i], NULL) == 0;
    return valid;
}

int sb_entry_parse(const sbckpt_store *store, const sb_series *series, const sb_pair *pair,
                   sb_entry *entry, sbckpt_error *error)
{
    uint64_t number = sb_key_number(pair->key);
    SB_AUTO_MESSAGE Pb__Entry *message = NULL;
    SB_TRY(sb_value_open(store, series->shard.text, pair, &pb__entry__descriptor, &message, error));
    if (number == 0 || !message_is_valid(message))
        return sb_value_invalid(store, series->shard.text, pair->key, error);
    if (message->kind < SBCKPT_IMAGE || message->kind > SBCKPT_GROUP)
        return sb_fail(error, -ENOTSUP,
                       "%s@%" PRIu64 " is a snapshot of kind %" PRIu32 "; upgrade sbckpt",
                       series->name, number, message->kind);

    sb_entry_free(entry);
    entry->manifest = sb_ref_from_message(message->manifest);
    entry->series_id = series->id;
    entry->parent =
        (sb_parent){message->parent_series, sb_ref_from_message(message->parent_manifest)};
    entry->stats = stats_from_message(message->stats);
    sb_id_format(entry->id, series->name, number);
    memcpy(entry->series, series->name, sizeof(entry->series));
    entry->info = (sbckpt_info){
        .id = entry->id,
        .series = entry->series,
        .number = number,
        .kind = (sbckpt_kind)message->kind,
        .final = message->final,
        .parent = *message->parent ? message->parent : NULL,
        .time_ns = message->time_ns,
        .guest_time_ns = message->guest_time_ns,
        .tags = (const char *const *)message->tags,
        .tag_count = message->n_tags,
        .stats = &entry->stats,
        .recording = message->recording,
        .instructions = message->instructions,
        .members = (const char *const *)message->members,
        .member_count = message->n_members,
        .hold_ns = message->hold_ns,
    };
    entry->message = SB_STEAL(message);
    return 0;
}

int sb_entry_load(sbckpt_store *store, const sb_series *series, uint64_t number, sb_entry *entry,
                  sbckpt_error *error)
{
    sb_entry_free(entry);
    if (series->id == 0 || number == 0)
        return 0;
    SB_AUTO_NUMBERED sb_numbered found = {0};
    SB_TRY(sb_numbered_read(store, series, SB_KEY_ENTRY, &number, 1, &found, error));
    sb_pair pair = sb_numbered_pair(&found, 0);
    return pair.value.length > 0 ? sb_entry_parse(store, series, &pair, entry, error) : 0;
}

int sb_entry_look(sbckpt_store *store, const sb_id *id, sb_series *series, sb_entry *entry,
                  sbckpt_error *error)
{
    for (;;) {
        uint64_t number = id->number ? id->number : series->latest;
        if (*id->tag)
            SB_TRY(sb_tag_load(store, series, id->tag, &number, error));
        if (*id->tag && number == 0) /* a slip such as @LATEST is not worth waiting for */
            SB_TRY(sb_new_tag_check(id->tag, error));
        SB_TRY(sb_entry_load(store, series, number, entry, error));
        if (entry->message || number == 0 || (id->number && number != series->latest))
            return 0;

        /* Something points at an entry that is not there: just removed, or else lost. */
        uint64_t series_id = series->id, removals = series->removals;
        SB_TRY(sb_series_reload(store, series, error));
        if (series->id == series_id && series->removals == removals)
            return sb_value_invalid(store, series->shard.text,
                                    sb_series_key(series, SB_KEY_ENTRY, number).text, error);
    }
}

int sb_entry_unknown(const sbckpt_store *store, const sb_id *id, const sb_series *series,
                     sbckpt_error *error)
{
    if (series->id == 0 || (!sb_series_has_begun(series) && !series->writer.id))
        return sb_series_unknown(store, id->series, error);
    if (*id->tag)
        SB_TRY(sb_new_tag_check(id->tag, error));
    if (*id->tag)
        return sb_fail(error, -ENOENT, "there is no snapshot %s@%s: the series has no such tag%s",
                       id->series, id->tag,
                       isdigit((unsigned char)*id->tag)
                           ? "; a time is written as @2026-12-31T10:15, and an age as @-5m"
                           : "");
    if (series->latest == 0)
        return sb_fail(error, -ENOENT, "the series %s has no snapshots", id->series);
    return sb_fail(error, -ENOENT,
                   "there is no snapshot %s@%" PRIu64 "%s; the newest is %s@%" PRIu64, id->series,
                   id->number, id->number <= series->settled ? " (it failed, or was removed)" : "",
                   id->series, series->latest);
}

int sb_entry_fetch(sbckpt_store *store, const sb_id *id, sb_series *series, sb_entry *entry,
                   sbckpt_error *error)
{
    SB_TRY(sb_series_load(store, id->series, series, error));
    SB_TRY(sb_entry_look(store, id, series, entry, error));
    return entry->message ? 0 : sb_entry_unknown(store, id, series, error);
}

int sb_entry_is_listed(sbckpt_store *store, const char *id, sb_ref manifest, bool *listed,
                       sbckpt_error *error)
{
    SB_AUTO_ENTRY sb_entry entry = {0};
    int result = strchr(id, '@') ? sb_entry_find(store, id, &entry, error) : -ENOENT;
    *listed = result == 0 && sb_ref_equal(entry.manifest, manifest);
    return result == -ENOENT ? 0 : result;
}

typedef struct scan {
    sbckpt_store *store;
    const sb_series *series;
    sb_entry_fn *on_entry;
    void *opaque;
    sbckpt_error *error;
} scan;

static int pair_accept(void *opaque, const sb_pair *pair)
{
    const scan *walk = opaque;
    SB_AUTO_ENTRY sb_entry entry = {0};
    SB_TRY(sb_entry_parse(walk->store, walk->series, pair, &entry, walk->error));
    return walk->on_entry(walk->opaque, &entry);
}

int sb_entries_scan(sbckpt_store *store, const sb_series *series, uint64_t after, size_t limit,
                    sb_entry_fn *on_entry, void *opaque, sbckpt_error *error)
{
    scan walk = {store, series, on_entry, opaque, error};
    return sb_numbered_scan(store, series->shard.text, sb_series_prefix(series, SB_KEY_ENTRY).text,
                            sb_series_key(series, SB_KEY_ENTRY, after).text, limit, pair_accept,
                            &walk, error);
}

static void entry_put(sb_series *next, sb_edit *edit, uint64_t number, const Pb__Entry *message)
{
    sb_edit_set(edit, sb_series_key(next, SB_KEY_ENTRY, number).text, &message->base);

    next->snapshot_count++;
    next->latest = sb_max(next->latest, number);
    if (message->kind == SBCKPT_CHECKPOINT) {
        Pb__Tag mark = PB__TAG__INIT;
        mark.number = number;
        sb_edit_set(edit, sb_series_key(next, SB_KEY_CHECKPOINT, number).text, &mark.base);
        next->latest_checkpoint = sb_max(next->latest_checkpoint, number);
    }
}

static void ties_put(Pb__Entry *message, const sb_ties *ties, Pb__Ref *parent)
{
    message->parent_manifest = sb_ref_to_message(ties->parent.manifest, parent);
    message->parent_series = ties->parent.series_id;
    message->cut = ties->cut;
    message->members = ties->members;
    message->n_members = ties->member_count;
    message->hold_ns = ties->hold_ns;
    if (ties->member_count > 0)
        message->kind = SBCKPT_GROUP;
}

int sb_entry_add(sbckpt_store *store, sb_series *next, sb_edit *edit, uint64_t number,
                 sb_ref manifest, const sbckpt_commit_info *info, const sbckpt_stats *stats,
                 const sb_ties *ties, sbckpt_error *error)
{
    Pb__Ref ref, parent;
    Pb__Stats figures = stats_to_message(stats);
    Pb__Entry message = PB__ENTRY__INIT;
    char *tag = (char *)info->tag;
    message.manifest = sb_ref_to_message(manifest, &ref);
    message.kind = info->kind;
    message.final = info->final;
    message.parent = (char *)(info->parent ? info->parent : "");
    message.time_ns = info->time_ns;
    message.guest_time_ns = info->guest_time_ns;
    message.recording = info->recording;
    message.instructions = info->instructions;
    message.tags = &tag;
    message.n_tags = tag != NULL;
    message.stats = &figures;
    if (ties)
        ties_put(&message, ties, &parent);
    if (tag)
        SB_TRY(sb_tag_move(store, next, edit, tag, number, error));
    entry_put(next, edit, number, &message);
    return 0;
}

sb_lineage sb_entry_lineage(const sb_entry *entry)
{
    if (!entry->message->first_series)
        return (sb_lineage){entry->series_id, entry->manifest};
    return (sb_lineage){entry->message->first_series,
                        sb_ref_from_message(entry->message->first_manifest)};
}

void sb_entry_add_copy(sb_series *next, sb_edit *edit, const sb_entry *original, sb_ref manifest)
{
    Pb__Ref ref, first, parent;
    sb_lineage lineage = sb_entry_lineage(original);
    Pb__Entry message = *original->message;
    message.manifest = sb_ref_to_message(manifest, &ref);
    message.first_manifest = sb_ref_to_message(lineage.manifest, &first);
    message.first_series = lineage.series_id;
    message.parent_manifest = sb_ref_to_message(original->parent.manifest, &parent);
    message.parent_gone = original->info.parent_gone;
    message.n_tags = 0;
    entry_put(next, edit, original->info.number, &message);
    next->settled = sb_max(next->settled, original->info.number);
}
