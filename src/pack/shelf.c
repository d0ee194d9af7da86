/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The shelf's caches, and the directories and indexes of packs. */
#include "pack/pieces.h"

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
    sb_cache_close(shelf->cache);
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

static void directory_clear(void *directory)
{
    sb_directory_free(directory);
}

/* A piece's `first` is its place in `results`. */
typedef struct directory_read {
    sb_shelf *shelf;
    const sb_directory **results;
    sb_pieces longer;   /* directories that did not fit in what was asked for */
    sbckpt_error cause; /* of the last rejection */
} directory_read;

static int directory_accept(void *opaque, const sb_piece *piece, sb_bytes data, sbckpt_error *error)
{
    directory_read *job = opaque;
    SB_AUTO_ITEM sb_directory *directory = sb_item_new(sizeof(*directory), directory_clear);
    size_t needed = 0;
    int code = directory ? sb_directory_parse((sb_identity){job->shelf->store_id, piece->pack},
                                              data, directory, &needed, &job->cause)
                         : -ENOMEM;
    if (code == -EAGAIN && data.length == piece->length)
        return sb_pieces_add(&job->longer,
                             (sb_piece){piece->pack, 0, (uint32_t)needed, piece->first}, error);
    if (code != 0)
        return code == -ENOMEM ? sb_fail_memory(error) : SB_REJECT;

    sb_memo_put(job->shelf->directories, pack_key(piece->pack), directory,
                sizeof(*directory) + directory->count * sizeof(sb_frame_place));
    job->results[piece->first] = SB_STEAL(directory);
    return 0;
}

static int directories_read(sb_shelf *shelf, sb_pieces *pieces, const sb_directory **results,
                            sbckpt_error *error);

/* Reads a rejected directory again by itself, to learn what is wrong with it. */
static int directory_diagnose(sb_shelf *shelf, sb_piece piece, const sb_directory **results,
                              sbckpt_error *error)
{
    piece.state = SB_PIECE_PENDING;
    return directories_read(shelf, &(sb_pieces){&piece, 1, .skips_cache = true}, results, error);
}

static int directories_read(sb_shelf *shelf, sb_pieces *pieces, const sb_directory **results,
                            sbckpt_error *error)
{
    directory_read job = {shelf, results, {.skips_cache = pieces->skips_cache}};
    int result = sb_pieces_read(shelf, pieces, directory_accept, &job, error);
    for (size_t i = 0; result == 0 && i < pieces->count; i++) {
        const sb_piece *piece = &pieces->items[i];
        if (piece->state == SB_PIECE_REJECTED && pieces->count > 1)
            result = directory_diagnose(shelf, *piece, results, error);
        else if (piece->state == SB_PIECE_REJECTED)
            result = sb_fail(error, job.cause.code == -EAGAIN ? -EBADMSG : job.cause.code,
                             "%s in %s %s", sb_pack_name_of(piece->pack).text,
                             shelf->backend->location, job.cause.message);
    }
    if (result == 0 && job.longer.count > 0)
        result = directories_read(shelf, &job.longer, results, error);
    sb_pieces_free(&job.longer);
    return result;
}

int sb_shelf_directories(sb_shelf *shelf, const sb_ref *packs, size_t count,
                         const sb_directory **directories, sbckpt_error *error)
{
    for (size_t i = 0; i < count; i++)
        directories[i] = sb_memo_get(shelf->directories, pack_key(packs[i]));

    SB_AUTO_PIECES sb_pieces pieces = {0};
    for (size_t i = 0; i < count; i++)
        if (!directories[i])
            SB_TRY(sb_pieces_add(&pieces, (sb_piece){packs[i], 0, SB_PACK_PROBE_BYTES, i}, error));
    return pieces.count ? directories_read(shelf, &pieces, directories, error) : 0;
}

int sb_shelf_recheck(sb_shelf *shelf, sb_ref pack, const sb_directory *directory, const char *what,
                     sbckpt_error *error)
{
    /* Read it here: another reader may put the stale directory back into a cache. */
    SB_AUTO_ITEM const sb_directory *current = NULL;
    SB_TRY(directory_diagnose(shelf, (sb_piece){pack, 0, SB_PACK_PROBE_BYTES}, &current, error));
    if (!current || current->generation == directory->generation)
        return sb_fail(error, -EBADMSG, "%s in %s is damaged: %s fails its checksum",
                       sb_pack_name_of(pack).text, shelf->backend->location, what);
    if (shelf->cache)
        sb_cache_forget(shelf->cache, pack);
    return 0;
}

static void index_clear(void *index)
{
    sb_index_free(index);
}

/* A piece's `first` is its place in both arrays. */
typedef struct index_read {
    sb_shelf *shelf;
    const sb_directory **directories;
    const sb_index **results;
} index_read;

static int index_accept(void *opaque, const sb_piece *piece, sb_bytes data, sbckpt_error *error)
{
    const index_read *job = opaque;
    SB_AUTO_ITEM sb_index *index = sb_item_new(sizeof(*index), index_clear);
    int code = index ? sb_index_parse((sb_identity){job->shelf->store_id, piece->pack},
                                      job->directories[piece->first]->generation, data, index)
                     : -ENOMEM;
    if (code != 0)
        return code == -ENOMEM ? sb_fail_memory(error) : SB_REJECT;
    sb_memo_put(job->shelf->indexes, pack_key(piece->pack), index,
                index->count * sizeof(sb_index_entry));
    job->results[piece->first] = SB_STEAL(index);
    return 0;
}

/* An index stands for what the store has, so it never comes from the node cache. */
static int indexes_read(index_read *job, const sb_ref *packs, size_t count, sbckpt_error *error)
{
    SB_TRY(sb_shelf_directories(job->shelf, packs, count, job->directories, error));

    SB_AUTO_PIECES sb_pieces pieces = {.skips_cache = true};
    for (size_t i = 0; i < count; i++) {
        const sb_directory *directory = job->directories[i];
        sb_piece piece = {packs[i], directory->index_offset, directory->index_length, i};
        if (!job->results[i])
            SB_TRY(sb_pieces_add(&pieces, piece, error));
    }
    SB_TRY(sb_pieces_read(job->shelf, &pieces, index_accept, job, error));

    for (size_t i = 0; i < count; i++) {
        if (job->results[i])
            continue;
        SB_TRY(sb_shelf_recheck(job->shelf, packs[i], job->directories[i], "its index", error));
        SB_TRY(sb_shelf_indexes(job->shelf, &packs[i], 1, &job->results[i], error));
    }
    return 0;
}

int sb_shelf_indexes(sb_shelf *shelf, const sb_ref *packs, size_t count, const sb_index **indexes,
                     sbckpt_error *error)
{
    bool has_all = true;
    for (size_t i = 0; i < count; i++) {
        indexes[i] = sb_memo_get(shelf->indexes, pack_key(packs[i]));
        has_all &= indexes[i] != NULL;
    }
    if (has_all)
        return 0;

    SB_AUTO_FREE const sb_directory **directories = calloc(count, sizeof(void *));
    if (!directories)
        return sb_fail_memory(error);
    int result = indexes_read(&(index_read){shelf, directories, indexes}, packs, count, error);
    for (size_t i = 0; i < count; i++)
        sb_item_drop(directories[i]);
    return result;
}
