/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reads, maps and compares volumes. A read or a map that meets missing data first lets the snapshot
 * recover its lease, and tries again if that gives the volume a new stand-in (see lapse.c).
 */
#include "reader/pages.h"
#include "reader/snapshot.h"

#define READ_PAGES 4096

const char *sbckpt_volume_name(const sbckpt_volume *volume)
{
    return volume->name;
}

uint64_t sbckpt_volume_size(const sbckpt_volume *volume)
{
    return volume->tree.size_bytes;
}

sbckpt_snapshot *sbckpt_volume_snapshot(const sbckpt_volume *volume)
{
    return volume->snapshot;
}

static sb_pack_reader *pack_reader_of(const sbckpt_volume *volume)
{
    return &volume->snapshot->store->pack_reader;
}

/*
 * Data that is missing may have been freed while this process was suspended. Returns whether
 * the volume now has another stand-in than `tried`. A store that cannot say is the failure.
 */
static bool stand_in_is_new(const sbckpt_volume *volume, const sb_stand_in *tried, int *result,
                            sbckpt_error *error)
{
    sbckpt_error cause;
    if (*result != -EBADMSG)
        return false;
    if (sb_snapshot_recover(volume->snapshot, &cause) == -ETIMEDOUT)
        *result = sb_fail_with(error, &cause);
    return volume->stand_in != tried;
}

static bool stand_in_has(const sb_stand_in *stand_in, const uint64_t *pages, size_t count)
{
    for (size_t i = 0; stand_in && i < count; i++)
        if (sb_sparse_find(&stand_in->changed, pages[i], true) == pages[i])
            return false;
    return stand_in != NULL;
}

/* A fetch that is tried again must not deliver a page twice. */
typedef struct delivery {
    sbckpt_page_fn *on_page; /* NULL if the pages are only to be cached */
    void *opaque;
    bool *is_done;
} delivery;

static void page_deliver(void *opaque, size_t index, const void *data)
{
    const delivery *job = opaque;
    if (job->on_page && !job->is_done[index])
        job->on_page(job->opaque, index, data);
    job->is_done[index] = true;
}

static int pages_fetch(const sbckpt_volume *volume, const uint64_t *pages, size_t count,
                       sbckpt_page_fn *on_page, void *opaque, sbckpt_error *error)
{
    SB_AUTO_FREE sb_ref *refs = reallocarray(NULL, count + 1, sizeof(*refs));
    SB_AUTO_FREE bool *is_done = calloc(count + 1, sizeof(*is_done));
    if (!refs || !is_done)
        return sb_fail_memory(error);
    for (;;) {
        const sb_stand_in *stand_in = volume->stand_in;
        bool stands_in = stand_in_has(stand_in, pages, count);
        sb_tree tree = stands_in ? stand_in->version.tree : volume->tree;
        int result = sb_tree_lookup(pack_reader_of(volume), tree, pages, count, refs, error);
        if (result == 0)
            result = sb_pack_reader_fetch_pages(pack_reader_of(volume), refs, count, page_deliver,
                                                &(delivery){on_page, opaque, is_done}, error);
        if (!stand_in_is_new(volume, stand_in, &result, error))
            return stands_in ? sb_root_blame(&stand_in->version.root, result, error)
                             : sb_snapshot_blame(volume->snapshot, result, error);
    }
}

int sb_volume_fetch(const sbckpt_volume *volume, const uint64_t *pages, size_t count,
                    sbckpt_page_fn *on_page, void *opaque, sbckpt_error *error)
{
    /*
     * Reads of RAM are left to the pager to report, since only it can tell a fault from a prefetch.
     */
    sb_read_observer *observer = volume->snapshot->observer;
    if (observer && sb_volume_is_drive(volume->name))
        observer->on_read(observer, volume, pages, count);
    return pages_fetch(volume, pages, count, on_page, opaque, error);
}

int sb_volume_warm(const sbckpt_volume *volume, const uint64_t *pages, size_t count,
                   sbckpt_error *error)
{
    return pages_fetch(volume, pages, count, NULL, NULL, error);
}

static int range_check(const sbckpt_volume *volume, uint64_t offset, uint64_t length,
                       sbckpt_error *error)
{
    uint64_t size = volume->tree.size_bytes;
    if (offset <= size && length <= size - offset)
        return 0;
    return sb_fail(error, -EINVAL,
                   "%s: %" PRIu64 " bytes at %" PRIu64 " are past the end of %s, at %" PRIu64,
                   volume->snapshot->root.id, length, offset, volume->name, size);
}

int sbckpt_volume_read_pages(const sbckpt_volume *volume, const uint64_t *pages, size_t count,
                             sbckpt_page_fn *on_page, void *opaque, sbckpt_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (pages[i] >= sb_pages_in(volume->tree.size_bytes) || (i > 0 && pages[i] <= pages[i - 1]))
            return sb_fail(error, -EINVAL, "%s: page %" PRIu64 " is out of order, or not in %s",
                           volume->snapshot->root.id, pages[i], volume->name);
    return count ? pages_fetch(volume, pages, count, on_page, opaque, error) : 0;
}

typedef struct byte_read {
    uint8_t *buffer;
    uint64_t offset, end;
    const uint64_t *pages;
} byte_read;

static void page_copy(void *opaque, size_t index, const void *data)
{
    const byte_read *read = opaque;
    uint64_t start = read->pages[index] * SB_PAGE;
    uint64_t from = sb_max(start, read->offset), to = sb_min(start + SB_PAGE, read->end);
    uint8_t *place = read->buffer + (from - read->offset);
    if (data)
        memcpy(place, (const uint8_t *)data + (from - start), to - from);
    else
        memset(place, 0, to - from);
}

int sbckpt_volume_read(const sbckpt_volume *volume, uint64_t offset, void *buffer, size_t length,
                       sbckpt_error *error)
{
    SB_TRY(range_check(volume, offset, length, error));
    if (length == 0)
        return 0;
    uint64_t page = offset / SB_PAGE, end_page = sb_pages_in(offset + length);
    SB_AUTO_FREE uint64_t *pages = calloc(sb_min(end_page - page, READ_PAGES), sizeof(*pages));
    if (!pages)
        return sb_fail_memory(error);

    byte_read read = {buffer, offset, offset + length, pages};
    while (page < end_page) {
        size_t count = 0;
        while (count < READ_PAGES && page < end_page)
            pages[count++] = page++;
        SB_TRY(sb_volume_fetch(volume, pages, count, page_copy, &read, error));
    }
    return 0;
}

/* Joins differing pages into runs of bytes, cut to a range. */
typedef struct runs {
    uint64_t offset, end;
    uint64_t first_page, end_page;
    sbckpt_extent_fn *on_extent;
    void *opaque;
    int verdict; /* of the callback */
} runs;

static int run_report(runs *walk)
{
    if (walk->first_page == walk->end_page)
        return 0;
    uint64_t from = sb_max(walk->first_page * SB_PAGE, walk->offset);
    walk->verdict =
        walk->on_extent(walk->opaque, from, sb_min(walk->end_page * SB_PAGE, walk->end) - from);
    return walk->verdict;
}

static int run_join(runs *walk, uint64_t first_page, uint64_t end_page)
{
    if (first_page != walk->end_page) {
        SB_TRY(run_report(walk));
        walk->first_page = first_page;
    }
    walk->end_page = end_page;
    return 0;
}

static int page_join(void *walk, uint64_t page, sb_ref in_a, sb_ref in_b)
{
    (void)in_a, (void)in_b;
    return run_join(walk, page, page + 1);
}

/* Goes on after the last page that was joined. What a stand-in lacks counts as data. */
static int data_walk(runs *walk, const sbckpt_volume *volume, const sb_stand_in *stand_in,
                     sbckpt_error *error)
{
    const sb_sparse *unknown = stand_in ? &stand_in->changed : &(sb_sparse){0};
    sb_tree tree = stand_in ? stand_in->version.tree : volume->tree;
    uint64_t end = sb_pages_in(walk->end);
    for (uint64_t page = sb_max(walk->offset / SB_PAGE, walk->end_page); page < end;) {
        uint64_t known_end = sb_min(sb_sparse_find(unknown, page, true), end);
        SB_TRY(sb_tree_diff(pack_reader_of(volume), tree, (sb_tree){0}, page, known_end, page_join,
                            walk, error));
        page = sb_min(sb_sparse_find(unknown, known_end, false), end);
        if (page > known_end)
            SB_TRY(run_join(walk, known_end, page));
    }
    return run_report(walk);
}

int sbckpt_volume_map(const sbckpt_volume *volume, uint64_t offset, uint64_t length,
                      sbckpt_extent_fn *on_data, void *opaque, sbckpt_error *error)
{
    SB_TRY(range_check(volume, offset, length, error));
    runs walk = {offset, offset + length, .on_extent = on_data, .opaque = opaque};
    while (length > 0) {
        const sb_stand_in *stand_in = volume->stand_in;
        int result = data_walk(&walk, volume, stand_in, error);
        if (walk.verdict)
            return result;
        if (!stand_in_is_new(volume, stand_in, &result, error))
            return stand_in ? sb_root_blame(&stand_in->version.root, result, error)
                            : sb_snapshot_blame(volume->snapshot, result, error);
    }
    return 0;
}

int sbckpt_volume_diff(const sbckpt_volume *a, const sbckpt_volume *b,
                       sbckpt_extent_fn *on_difference, void *opaque, sbckpt_error *error)
{
    if (pack_reader_of(a)->store_id != pack_reader_of(b)->store_id)
        return sb_fail(error, -EINVAL, "%s and %s are in different stores", a->snapshot->root.id,
                       b->snapshot->root.id);
    runs walk = {0, sb_max(a->tree.size_bytes, b->tree.size_bytes), .on_extent = on_difference,
                 .opaque = opaque};
    SB_TRY(
        sb_tree_diff(pack_reader_of(a), a->tree, b->tree, 0, UINT64_MAX, page_join, &walk, error));
    return run_report(&walk);
}
