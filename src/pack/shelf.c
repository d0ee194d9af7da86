/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The shelf's caches, and the directories and indexes of packs. */
#include "pack/shelf.h"

#include "util/error.h"

int sb_shelf_init(sb_shelf *shelf, sb_backend *backend, uint64_t store_id, sbckpt_error *error)
{
    *shelf = (sb_shelf){
        .backend = backend,
        .store_id = store_id,
        .directories = sb_memo_new(8 * SB_MIB),
        .frames = sb_memo_new(16 * SB_MIB),
        .indexes = sb_memo_new(4 * SB_MIB),
        .nodes = sb_memo_new(24 * SB_MIB),
    };
    bool whole = shelf->directories && shelf->frames && shelf->indexes && shelf->nodes;
    return whole ? 0 : sb_fail_memory(error);
}

void sb_shelf_free(sb_shelf *shelf)
{
    sb_memo_free(shelf->directories);
    sb_memo_free(shelf->frames);
    sb_memo_free(shelf->indexes);
    sb_memo_free(shelf->nodes);
}

int sb_shelf_damage(const sb_shelf *shelf, sb_ref ref, const char *what, sbckpt_error *error)
{
    return sb_fail(error, -EBADMSG, "%s in %s is damaged: %s (slot %" PRIu32 ")",
                   sb_pack_name_of(ref).text, shelf->backend->location, what, ref.slot);
}

int sb_shelf_missing(const sb_shelf *shelf, sb_ref pack, sbckpt_error *error)
{
    return sb_fail(error, -EBADMSG, "%s is missing from %s", sb_pack_name_of(pack).text,
                   shelf->backend->location);
}

static sb_memo_key pack_key(sb_ref pack)
{
    return (sb_memo_key){sb_ref_at(pack, 0)};
}

/* One extent of one pack, to be read beside others. */
typedef struct part {
    size_t index; /* into the caller's list */
    sb_ref pack;
    sb_pack_name name;
    sb_extent extent;
} part;

typedef struct part_list {
    part *items;
    size_t count, capacity;
} part_list;

static void part_list_free(part_list *parts)
{
    for (size_t i = 0; i < parts->count; i++)
        free(parts->items[i].extent.data);
    free(parts->items);
}

static int part_add(part_list *parts, size_t index, sb_ref pack, uint64_t offset, size_t length,
                    sbckpt_error *error)
{
    bool room = SB_ARRAY_GROW(parts->items, parts->capacity, parts->count);
    void *data = room ? malloc(length + 1) : NULL;
    if (!data)
        return sb_fail_memory(error);
    parts->items[parts->count++] =
        (part){index, pack, sb_pack_name_of(pack), {offset, length, data}};
    return 0;
}

static sb_bytes part_bytes(const part *read)
{
    return (sb_bytes){read->extent.data, read->extent.got};
}

static int parts_read(sb_shelf *shelf, part_list *parts, sbckpt_error *error)
{
    if (parts->count == 0)
        return 0;
    SB_AUTO_FREE sb_read *reads = calloc(parts->count, sizeof(*reads));
    if (!reads)
        return sb_fail_memory(error);
    for (size_t i = 0; i < parts->count; i++)
        reads[i] = (sb_read){SB_AREA_DATA, parts->items[i].name.text, &parts->items[i].extent, 1};
    SB_TRY(shelf->backend->ops->blob_read(shelf->backend, reads, parts->count, error));
    for (size_t i = 0; i < parts->count; i++)
        if (reads[i].result != 0)
            return sb_shelf_missing(shelf, parts->items[i].pack, error);
    return 0;
}

static void directory_clear(void *directory)
{
    sb_directory_free(directory);
}

/* A directory that is longer than what was asked for goes on the `longer` list. */
static int directory_accept(sb_shelf *shelf, const part *read, const sb_directory **result,
                            part_list *longer, sbckpt_error *error)
{
    SB_AUTO_ITEM sb_directory *directory = sb_item_new(sizeof(*directory), directory_clear);
    if (!directory)
        return sb_fail_memory(error);

    size_t needed = 0;
    sbckpt_error cause;
    int code = sb_directory_parse((sb_identity){shelf->store_id, read->pack}, part_bytes(read),
                                  directory, &needed, &cause);
    if (code == -EAGAIN && read->extent.got == read->extent.length)
        return part_add(longer, read->index, read->pack, 0, needed, error);
    if (code == -ENOMEM)
        return sb_fail_memory(error);
    if (code != 0)
        return sb_fail(error, code == -EAGAIN ? -EBADMSG : code, "%s in %s %s", read->name.text,
                       shelf->backend->location, cause.message);

    sb_memo_put(shelf->directories, pack_key(read->pack), directory,
                sizeof(*directory) + directory->count * sizeof(sb_frame_place));
    *result = SB_STEAL(directory);
    return 0;
}

static int directories_read(sb_shelf *shelf, part_list *parts, const sb_directory **directories,
                            sbckpt_error *error)
{
    SB_CLEANUP(part_list_free) part_list longer = {0};
    SB_TRY(parts_read(shelf, parts, error));
    for (const part *read = parts->items; read != parts->items + parts->count; read++)
        SB_TRY(directory_accept(shelf, read, &directories[read->index], &longer, error));
    return longer.count ? directories_read(shelf, &longer, directories, error) : 0;
}

int sb_shelf_directories(sb_shelf *shelf, const sb_ref *packs, size_t count,
                         const sb_directory **directories, sbckpt_error *error)
{
    for (size_t i = 0; i < count; i++)
        directories[i] = sb_memo_get(shelf->directories, pack_key(packs[i]));

    SB_CLEANUP(part_list_free) part_list parts = {0};
    for (size_t i = 0; i < count; i++)
        if (!directories[i])
            SB_TRY(part_add(&parts, i, packs[i], 0, SB_PACK_PROBE_BYTES, error));
    return parts.count ? directories_read(shelf, &parts, directories, error) : 0;
}

int sb_shelf_recheck(sb_shelf *shelf, sb_ref pack, const sb_directory *directory, const char *what,
                     sbckpt_error *error)
{
    sb_memo_forget(shelf->directories, pack_key(pack));

    /* Read it here: another thread may put the stale directory back into the cache. */
    SB_AUTO_ITEM const sb_directory *current = NULL;
    SB_CLEANUP(part_list_free) part_list parts = {0};
    SB_TRY(part_add(&parts, 0, pack, 0, SB_PACK_PROBE_BYTES, error));
    SB_TRY(directories_read(shelf, &parts, &current, error));
    if (current && current->generation != directory->generation)
        return 0;
    return sb_fail(error, -EBADMSG, "%s in %s is damaged: %s fails its checksum",
                   sb_pack_name_of(pack).text, shelf->backend->location, what);
}

static void index_clear(void *index)
{
    sb_index_free(index);
}

static int index_accept(sb_shelf *shelf, const part *read, const sb_directory *directory,
                        const sb_index **result, sbckpt_error *error)
{
    SB_AUTO_ITEM sb_index *index = sb_item_new(sizeof(*index), index_clear);
    int code = index ? sb_index_parse((sb_identity){shelf->store_id, read->pack},
                                      directory->generation, part_bytes(read), index)
                     : -ENOMEM;
    if (code == -ENOMEM)
        return sb_fail_memory(error);
    if (code != 0) {
        SB_TRY(sb_shelf_recheck(shelf, read->pack, directory, "its index", error));
        return sb_shelf_indexes(shelf, &read->pack, 1, result, error);
    }
    sb_memo_put(shelf->indexes, pack_key(read->pack), index, index->count * sizeof(sb_index_entry));
    *result = SB_STEAL(index);
    return 0;
}

static int indexes_read(sb_shelf *shelf, const sb_ref *packs, size_t count,
                        const sb_directory **directories, const sb_index **indexes,
                        sbckpt_error *error)
{
    SB_TRY(sb_shelf_directories(shelf, packs, count, directories, error));

    SB_CLEANUP(part_list_free) part_list parts = {0};
    for (size_t i = 0; i < count; i++)
        if (!indexes[i])
            SB_TRY(part_add(&parts, i, packs[i], directories[i]->index_offset,
                            directories[i]->index_length, error));
    SB_TRY(parts_read(shelf, &parts, error));
    for (size_t i = 0; i < parts.count; i++) {
        const part *read = &parts.items[i];
        SB_TRY(index_accept(shelf, read, directories[read->index], &indexes[read->index], error));
    }
    return 0;
}

int sb_shelf_indexes(sb_shelf *shelf, const sb_ref *packs, size_t count, const sb_index **indexes,
                     sbckpt_error *error)
{
    for (size_t i = 0; i < count; i++)
        indexes[i] = sb_memo_get(shelf->indexes, pack_key(packs[i]));

    SB_AUTO_FREE const sb_directory **directories = calloc(count + 1, sizeof(void *));
    if (!directories)
        return sb_fail_memory(error);
    int result = indexes_read(shelf, packs, count, directories, indexes, error);
    for (size_t i = 0; i < count; i++)
        sb_item_drop(directories[i]);
    return result;
}
