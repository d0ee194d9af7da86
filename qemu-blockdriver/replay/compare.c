/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Compares a replayed guest with a snapshot.  A page that the replay did not
 * write, and that the snapshot shares with the one before, is equal already and
 * need not even be loaded.  After load=eager, all of RAM is compared anyway.
 * The caller holds the replay mutex and the BQL, so the guest stands still.
 */
#include "qemu/osdep.h"
#include "block/dirty-bitmap.h"
#include "qemu/bitmap.h"
#include "qemu/cutils.h"
#include "qemu/hbitmap.h"
#include "qemu/units.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/machine/dirty-log.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/replay/internal.h"

#define PAGE_BYTES SBCKPT_PAGE_BYTES
#define BATCH_PAGES 4096
#define DISK_GRANULE_BYTES (16 * KiB)

/* One RAM block or disk. */
typedef struct Comparison {
    char *name;
    uint64_t size_bytes;
    const uint8_t *ram;
    sbckpt_disk *disk;
    HBitmap *dirty;         /* bytes that may differ */

    uint64_t batch[BATCH_PAGES];
    uint64_t differing_pages;
    uint64_t first_offset;
    sbckpt_error error;
} Comparison;

typedef struct Interval {
    sbckpt_snapshot *from;
    sbckpt_snapshot *to;
    SbckptDifferenceList **tail;
    sbckpt_error *error;
} Interval;

/* BlockDriverState -> the BdrvDirtyBitmap of its writes */
static GHashTable *disk_writes;

static Comparison *comparison_new(const char *prefix, const char *name,
                                  uint64_t size_bytes)
{
    Comparison *c = g_new0(Comparison, 1);

    c->name = g_strconcat(prefix, name, NULL);
    c->size_bytes = size_bytes;
    c->dirty = hbitmap_alloc(size_bytes, ctz32(PAGE_BYTES));
    c->first_offset = UINT64_MAX;
    return c;
}

static void comparison_free(Comparison *c)
{
    hbitmap_free(c->dirty);
    g_free(c->name);
    g_free(c);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Comparison, comparison_free)

static int dirty_mark(void *opaque, uint64_t offset, uint64_t length)
{
    Comparison *c = opaque;

    if (offset < c->size_bytes) {
        hbitmap_set(c->dirty, offset, MIN(length, c->size_bytes - offset));
    }
    return 0;
}

static void page_compare(void *opaque, size_t index, const void *stored)
{
    Comparison *c = opaque;
    uint64_t offset = c->batch[index] * PAGE_BYTES;
    size_t length = MIN(PAGE_BYTES, c->size_bytes - offset);
    uint8_t buffer[PAGE_BYTES];
    const uint8_t *ours = c->ram ? c->ram + offset : buffer;

    if (!c->ram && (c->error.code ||
                    sbckpt_disk_read(c->disk, offset,
                                     &(struct iovec) { buffer, length }, 1,
                                     NULL, NULL, &c->error) < 0)) {
        return;
    }
    if (stored ? memcmp(ours, stored, length) : !buffer_is_zero(ours, length)) {
        c->differing_pages++;
        c->first_offset = MIN(c->first_offset, offset);
    }
}

static int dirty_compare(Comparison *c, const sbckpt_volume *volume,
                         sbckpt_error *error)
{
    HBitmapIter iter;
    size_t count;

    hbitmap_iter_init(&iter, c->dirty, 0);
    do {
        int64_t offset;

        for (count = 0; count < BATCH_PAGES &&
                        (offset = hbitmap_iter_next(&iter)) >= 0; count++) {
            c->batch[count] = offset / PAGE_BYTES;
        }
        if (sbckpt_volume_read_pages(volume, c->batch, count, page_compare, c,
                                     error) < 0) {
            return error->code;
        }
    } while (count == BATCH_PAGES && !c->error.code);
    *error = c->error;
    return error->code;
}

static int comparison_run(Comparison *c, Interval *interval)
{
    const sbckpt_volume *before, *after;
    SbckptDifference *difference;

    if (sbckpt_snapshot_find_volume(interval->from, c->name, &before, NULL) ||
        sbckpt_snapshot_find_volume(interval->to, c->name, &after, NULL) ||
        sbckpt_volume_size(after) != c->size_bytes) {
        c->differing_pages = DIV_ROUND_UP(c->size_bytes, PAGE_BYTES);
        c->first_offset = 0;
    } else if (c->size_bytes &&
               (sbckpt_volume_diff(before, after, dirty_mark, c,
                                   interval->error) ||
                dirty_compare(c, after, interval->error))) {
        return interval->error->code;
    }
    if (c->first_offset != UINT64_MAX) {
        difference = g_new(SbckptDifference, 1);
        *difference = (SbckptDifference) {
            g_strdup(c->name), c->differing_pages, c->first_offset,
        };
        QAPI_LIST_APPEND(interval->tail, difference);
    }
    return 0;
}

static int ram_compare(RAMBlock *block, Interval *interval)
{
    sbckpt_ram_block ram = sbqemu_ram_describe(block);
    g_autoptr(Comparison) c = comparison_new("ram/", ram.name, ram.size_bytes);
    g_autofree unsigned long *written = sbqemu_log_take(block);
    uint64_t pages = ram.size_bytes / PAGE_BYTES;

    c->ram = ram.address;
    for (uint64_t page = find_first_bit(written, pages); page < pages;
         page = find_next_bit(written, pages, page + 1)) {
        dirty_mark(c, page * PAGE_BYTES, PAGE_BYTES);
    }
    if (sbqemu_ram_status().load == SBCKPT_LOAD_EAGER) {
        dirty_mark(c, 0, ram.size_bytes);
    }
    return comparison_run(c, interval);
}

static int disk_compare(SbckptDrive *drive, Interval *interval)
{
    g_autoptr(Comparison) c = comparison_new(SBCKPT_DISK_PREFIX, drive->name,
                                             sbckpt_disk_size(drive->disk));
    BdrvDirtyBitmap *written = g_hash_table_lookup(disk_writes, drive->bs);
    int64_t offset = 0, length;

    c->disk = drive->disk;
    while (written &&
           bdrv_dirty_bitmap_next_dirty_area(written, offset, INT64_MAX,
                                             INT64_MAX, &offset, &length)) {
        dirty_mark(c, offset, length);
        bdrv_reset_dirty_bitmap(written, offset, length);
        offset += length;
    }
    return comparison_run(c, interval);
}

bool sbqemu_compare_start(Error **errp)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    g_autoptr(GArray) drives = sbqemu_drives_list();

    if (!sbqemu_log_borrow(errp)) {
        return false;
    }
    for (unsigned i = 0; i < blocks->len; i++) {
        g_free(sbqemu_log_take(blocks->pdata[i]));
    }
    disk_writes = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)
                                        bdrv_release_dirty_bitmap);
    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        BdrvDirtyBitmap *written =
            bdrv_create_dirty_bitmap(drive->bs, DISK_GRANULE_BYTES, NULL, errp);

        if (!written) {
            return false;
        }
        g_hash_table_insert(disk_writes, drive->bs, written);
    }
    return true;
}

void sbqemu_compare_stop(void)
{
    g_clear_pointer(&disk_writes, g_hash_table_unref);
}

void sbqemu_compare_note_write(const SbckptPage *page)
{
    GHashTableIter iter;
    void *bs, *written;

    if (page->block) {
        sbqemu_log_mark(page->block, page->offset, PAGE_BYTES);
        return;
    }
    g_hash_table_iter_init(&iter, disk_writes);
    while (g_hash_table_iter_next(&iter, &bs, &written)) {
        if (sbqemu_node_state(bs)->disk == page->disk) {
            bdrv_set_dirty_bitmap(written, page->offset, 1);
        }
    }
}

/* Taking them from the log clears it, so they are put back. */
static void ram_writes_list(RAMBlock *block, GArray *pages)
{
    g_autofree unsigned long *written = sbqemu_log_take(block);
    uint64_t count = sbqemu_ram_describe(block).size_bytes / PAGE_BYTES;

    for (uint64_t i = find_first_bit(written, count); i < count;
         i = find_next_bit(written, count, i + 1)) {
        SbckptPage page = { .block = block, .offset = i * PAGE_BYTES };

        sbqemu_compare_note_write(&page);
        g_array_append_val(pages, page);
    }
}

static void disk_writes_list(const SbckptDrive *drive, GArray *pages,
                             uint64_t count_max)
{
    BdrvDirtyBitmap *written = g_hash_table_lookup(disk_writes, drive->bs);
    SbckptPage page = { .disk = drive->disk };
    int64_t size = sbckpt_disk_size(drive->disk), offset = 0;

    while (written && offset < size && pages->len <= count_max &&
           (offset = bdrv_dirty_bitmap_next_dirty(written, offset,
                                                  size - offset)) >= 0) {
        page.offset = offset;
        g_array_append_val(pages, page);
        offset += PAGE_BYTES;
    }
}

GArray *sbqemu_compare_list_writes(uint64_t count_max)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    g_autoptr(GArray) drives = sbqemu_drives_list();
    GArray *pages = g_array_new(false, false, sizeof(SbckptPage));

    for (unsigned i = 0; i < blocks->len; i++) {
        ram_writes_list(blocks->pdata[i], pages);
    }
    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        disk_writes_list(drive, pages, count_max);
    }
    if (pages->len > count_max) {
        g_clear_pointer(&pages, g_array_unref);
    }
    return pages;
}

int sbqemu_compare(sbckpt_snapshot *from, sbckpt_snapshot *to,
                   SbckptDifferenceList **differences, sbckpt_error *error)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    g_autoptr(GArray) drives = sbqemu_drives_list();
    bool has_ram = sbckpt_snapshot_get_info(to)->kind == SBCKPT_CHECKPOINT;
    Interval interval = { from, to, differences, error };
    int ret = 0;

    for (unsigned i = 0; has_ram && !ret && i < blocks->len; i++) {
        ret = ram_compare(blocks->pdata[i], &interval);
    }
    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        /* A medium cannot change, and an image need not hold it. */
        if (!ret && !g_str_has_prefix(drive->name, SBCKPT_MEDIUM_PREFIX)) {
            ret = disk_compare(drive, &interval);
        }
    }
    return ret;
}
