/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A tag is kept twice: in its snapshot's entry, for listing, and under its own key, for lookup. */
#include "catalog/entry.h"

static sb_key tag_key(const sb_series *series, const char *tag)
{
    return sb_key_format("%s%s", sb_series_prefix(series, SB_KEY_TAG).text, tag);
}

int sb_tag_load(sbckpt_store *store, const sb_series *series, const char *tag, uint64_t *number,
                sbckpt_error *error)
{
    SB_AUTO_MESSAGE Pb__Tag *message = NULL;
    SB_TRY(sb_table_get_message(store, series->shard.text, tag_key(series, tag).text,
                                &pb__tag__descriptor, &message, error));
    *number = message ? message->number : 0;
    return 0;
}

/* Writes the entry again, with or without the tag. */
static int entry_retag(const sb_series *series, sb_edit *edit, const sb_entry *entry,
                       const char *tag, bool present, sbckpt_error *error)
{
    char *tags[SB_TAGS_MAX];
    Pb__Entry message = *entry->message;
    if (message.n_tags + present > SB_TAGS_MAX)
        return sb_fail(error, -E2BIG, "%s already has %d tags, which is the limit", entry->id,
                       SB_TAGS_MAX);

    message.tags = tags;
    message.n_tags = 0;
    for (size_t i = 0; i < entry->message->n_tags; i++)
        if (strcmp(entry->message->tags[i], tag) != 0)
            tags[message.n_tags++] = entry->message->tags[i];
    if (present)
        tags[message.n_tags++] = (char *)tag;
    sb_edit_set(edit, sb_series_key(series, SB_KEY_ENTRY, entry->info.number).text, &message.base);
    return 0;
}

int sb_tag_move(sbckpt_store *store, const sb_series *series, sb_edit *edit, const char *tag,
                uint64_t number, sbckpt_error *error)
{
    uint64_t old_number;
    SB_AUTO_ENTRY sb_entry old = {0};
    SB_TRY(sb_tag_load(store, series, tag, &old_number, error));
    if (old_number != number)
        SB_TRY(sb_entry_load(store, series, old_number, &old, error));
    if (old.message)
        SB_TRY(entry_retag(series, edit, &old, tag, false, error));

    Pb__Tag message = PB__TAG__INIT;
    message.number = number;
    sb_edit_set(edit, tag_key(series, tag).text, number ? &message.base : NULL);
    return 0;
}

typedef struct tagging {
    sbckpt_store *store;
    sb_id id; /* of the snapshot to tag, or to take the tag from */
    const char *tag;
    bool move;
} tagging;

static int tag_set(void *opaque, sb_series *next, sb_edit *edit, sbckpt_error *error)
{
    const tagging *job = opaque;
    sb_series series = *next;
    SB_AUTO_ENTRY sb_entry entry = {0};
    SB_TRY(sb_entry_look(job->store, &job->id, &series, &entry, error));
    if (!entry.message)
        return sb_entry_unknown(job->store, &job->id, &series, error);

    uint64_t holder;
    SB_TRY(sb_tag_load(job->store, next, job->tag, &holder, error));
    if (holder != 0 && holder != entry.info.number && !job->move)
        return sb_fail(error, -EEXIST, "the tag %s is already on %s@%" PRIu64, job->tag, next->name,
                       holder);
    SB_TRY(sb_tag_move(job->store, next, edit, job->tag, entry.info.number, error));
    return entry_retag(next, edit, &entry, job->tag, true, error);
}

static int tag_remove(void *opaque, sb_series *next, sb_edit *edit, sbckpt_error *error)
{
    const tagging *job = opaque;
    uint64_t holder;
    SB_TRY(sb_tag_load(job->store, next, job->tag, &holder, error));
    if (holder == 0)
        return sb_entry_unknown(job->store, &job->id, next, error);
    edit->frees_space = true;
    return sb_tag_move(job->store, next, edit, job->tag, 0, error);
}

static int tagging_run(tagging *job, const char *id, sb_series_change_fn *change,
                       sbckpt_error *error)
{
    sb_series series;
    SB_TRY(sb_id_read(job->store, id, &job->id, error));
    SB_TRY(sb_series_load(job->store, job->id.series, &series, error));
    SB_TRY(sb_series_change(job->store, &series, change, job, error));
    sb_series_notify(job->store, &series, SB_TO_FOLLOWERS);
    return 0;
}

int sbckpt_tag_set(sbckpt_store *store, const char *id, const char *tag, bool move,
                   sbckpt_error *error)
{
    SB_TRY(sb_new_tag_check(tag, error));
    return tagging_run(&(tagging){.store = store, .tag = tag, .move = move}, id, tag_set, error);
}

int sb_tag_copy(sbckpt_store *store, const char *id, const char *tag, sbckpt_error *error)
{
    return tagging_run(&(tagging){.store = store, .tag = tag, .move = true}, id, tag_set, error);
}

int sbckpt_tag_remove(sbckpt_store *store, const char *series, const char *tag, sbckpt_error *error)
{
    SB_TRY(sbckpt_series_name_check(series, error));
    SB_TRY(sbckpt_tag_name_check(tag, error));
    char id[SBCKPT_ID_BYTES];
    stpcpy(stpcpy(stpcpy(id, series), "@"), tag);
    return tagging_run(&(tagging){.store = store, .tag = tag}, id, tag_remove, error);
}
