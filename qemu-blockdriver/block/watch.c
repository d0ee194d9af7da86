/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Copies before writing, and tells each watch what has disturbed its drive.
 * The tools have this file too, since the block layer calls it, but no watch.
 */
#include "qemu/osdep.h"
#include "block/thread-pool.h"
#include "qemu/memalign.h"
#include "qemu/stats64.h"
#include "qemu/units.h"
#include "sbckpt/accessors.h"
#include "sbckpt/block/watched.h"
#include "system/block-backend.h"

#define COPY_BYTES_MAX (1 * MiB)
#define STATUS_CALLS_MAX 256

static GSList *watches;
static Stat64 changes;

static BdrvChild *GRAPH_RDLOCK link_below_filters(BdrvChild *link)
{
    while (bdrv_filter_child(link->bs)) {
        link = bdrv_filter_child(link->bs);
    }
    return link;
}

int coroutine_fn sbqemu_co_read_range(BdrvChild *link,
                                      const SbckptRange *range)
{
    return bdrv_co_pread(link_below_filters(link), range->offset,
                         range->length_bytes, range->data, 0);
}

uint64_t coroutine_fn sbqemu_co_count_zeros(BdrvChild *link,
                                            const SbckptRange *range)
{
    uint64_t zeros = 0;

    for (int i = 0; i < STATUS_CALLS_MAX && zeros < range->length_bytes; i++) {
        int64_t count;
        int ret = bdrv_co_block_status_above(link_below_filters(link)->bs, NULL,
                                             range->offset + zeros,
                                             range->length_bytes - zeros,
                                             &count, NULL, NULL);

        if (ret < 0 || !(ret & BDRV_BLOCK_ZERO)) {
            break;
        }
        zeros += count;
    }
    return zeros;
}

typedef struct Keeping {
    SbckptExternal *external;
    const SbckptRange *range;
} Keeping;

static int keep_in_thread(void *opaque)
{
    Keeping *keeping = opaque;

    sbckpt_external_keep(keeping->external, keeping->range);
    return 0;
}

/* Keeps the start of @range, and shortens it to that. */
static int coroutine_fn GRAPH_RDLOCK range_keep(BdrvChild *link,
                                                SbckptRange *range)
{
    Keeping keeping = { link->watch->external, range };
    QEMU_AUTO_VFREE char *buffer = NULL;
    size_t padded_bytes;
    int ret;

    /* A discard may cover terabytes that were never written. */
    if (range->length_bytes > COPY_BYTES_MAX) {
        uint64_t zeros = sbqemu_co_count_zeros(link, range);

        range->length_bytes = MAX(QEMU_ALIGN_DOWN(zeros, SBCKPT_PAGE_BYTES),
                                  COPY_BYTES_MAX);
        if (zeros >= COPY_BYTES_MAX) {
            return keep_in_thread(&keeping);
        }
    }
    padded_bytes = QEMU_ALIGN_UP(range->length_bytes, SBCKPT_PAGE_BYTES);
    range->data = buffer = qemu_memalign(SBCKPT_PAGE_BYTES, padded_bytes);
    memset(buffer + range->length_bytes, 0, padded_bytes - range->length_bytes);
    ret = sbqemu_co_read_range(link, range);
    return ret < 0 ? ret : thread_pool_submit_co(keep_in_thread, &keeping);
}

void coroutine_fn sbqemu_co_will_change(BdrvChild *link, int64_t offset,
                                        int64_t bytes)
{
    SbckptWatch *watch = qatomic_load_acquire(&link->watch);
    SbckptRange range = { offset };

    if (!watch) {
        return;
    }
    while (sbckpt_external_find_needed(watch->external,
                                       range.offset + range.length_bytes,
                                       offset + bytes, &range)) {
        if (range_keep(link, &range) < 0) {
            sbckpt_external_reset(watch->external, "had an error");
        }
    }
    sbckpt_external_note_change(watch->external, offset, bytes);
    stat64_add(&changes, 1);
}

static BdrvChild *link_of(SbckptWatch *watch)
{
    return (BdrvChild *)blk_root(watch->blk);
}

/* Requests that are under way do no harm: a first cut needs every page. */
void sbqemu_watch_begin(SbckptWatch *watch)
{
    watches = g_slist_prepend(watches, watch);
    qatomic_store_release(&link_of(watch)->watch, watch);
}

/* With no request under way. */
static void watch_end(BdrvChild *link)
{
    SbckptWatch *watch = g_steal_pointer(&link->watch);

    watches = g_slist_remove(watches, watch);
    watch->blk = NULL;
    sbckpt_external_close(watch->external);
}

void sbqemu_watches_end(void)
{
    if (!watches) {
        return;
    }
    bdrv_drain_all_begin();
    while (watches) {
        watch_end(link_of(watches->data));
    }
    bdrv_drain_all_end();
}

bool sbqemu_watches_have_requests(void)
{
    for (GSList *each = watches; each; each = each->next) {
        if (blk_has_requests(((SbckptWatch *)each->data)->blk)) {
            return true;
        }
    }
    return false;
}

uint64_t sbqemu_watches_count_changes(void)
{
    return stat64_get(&changes);
}

/* A job's filter also leads to its target, which the guest does not see. */
static bool TSA_NO_TSA node_reads(BlockDriverState *bs, BlockDriverState *below)
{
    BdrvChild *link;

    if (!bs || bs == below) {
        return bs;
    }
    QLIST_FOREACH(link, &bs->children, next) {
        if ((!bs->drv || !bs->drv->is_filter ||
             (link->role & BDRV_CHILD_FILTERED)) &&
            node_reads(link->bs, below)) {
            return true;
        }
    }
    return false;
}

void sbqemu_node_disturbed(BlockDriverState *bs, const char *cause)
{
    for (GSList *each = watches; each; each = each->next) {
        SbckptWatch *watch = each->data;

        if (node_reads(blk_bs(watch->blk), bs)) {
            sbckpt_external_reset(watch->external, cause);
            stat64_add(&changes, 1);
        }
    }
}

void TSA_NO_TSA sbqemu_link_will_move(BdrvChild *link, BlockDriverState *new_bs)
{
    static const char cause[] = "was given other nodes";

    if (!watches || (link->bs && new_bs &&
                     bdrv_skip_filters(link->bs) ==
                     bdrv_skip_filters(new_bs))) {
        return;
    }
    if (link->watch && !new_bs) {
        watch_end(link);
    } else if (link->watch) {
        sbckpt_external_reset(link->watch->external, cause);
        stat64_add(&changes, 1);
    } else if (link->klass->parent_is_bds) {
        sbqemu_node_disturbed(link->opaque, cause);
    }
}
