/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Finds the sbckpt node below each device's drive, checks that a checkpoint can
 * hold it, and moves it to a checkpoint's disk.  A node's name is chosen once
 * and never changes.  This runs in the main thread, and takes the graph's read
 * lock wherever it walks the graph.
 */
#include "qemu/osdep.h"
#include "hw/block/flash.h"
#include "hw/qdev-core.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "sbckpt/accessors.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "system/block-backend.h"

static bool is_raw(BlockDriverState *bs)
{
    return bs->drv && !strcmp(bs->drv->format_name, "raw");
}

/* Flash is a RAM block, of which the drive is only a copy. */
static bool is_flash(DeviceState *device)
{
    return object_dynamic_cast(OBJECT(device), TYPE_PFLASH_CFI01);
}

/*
 * The node below @bs, if @bs is raw or a filter.  A format with metadata would
 * have to be flushed in the pause.
 */
static BlockDriverState *GRAPH_RDLOCK layer_below(BlockDriverState *bs)
{
    return is_raw(bs) ? bdrv_primary_bs(bs) : bdrv_filter_bs(bs);
}

static BlockDriverState *GRAPH_RDLOCK layer_bottom(BlockDriverState *bs)
{
    while (bs && layer_below(bs)) {
        bs = layer_below(bs);
    }
    return bs;
}

static BlockDriverState *GRAPH_RDLOCK layer_above(BlockDriverState *bs)
{
    BdrvChild *child;

    QLIST_FOREACH(child, &bs->parents, next_parent) {
        if (child->klass->parent_is_bds && layer_below(child->opaque) == bs) {
            return child->opaque;
        }
    }
    return NULL;
}

/* The drive's id, or else the topmost node name that QEMU did not make up. */
static const char *GRAPH_RDLOCK user_name(BlockDriverState *bs)
{
    const char *name = NULL;

    for (; bs; bs = layer_above(bs)) {
        if (bdrv_get_parent_name(bs)) {
            return bdrv_get_parent_name(bs);
        }
        if (bs->node_name[0] != '#') {
            name = bs->node_name;
        }
    }
    return name;
}

char *sbqemu_volume_name_of(const char *drive)
{
    return g_strconcat(g_str_has_prefix(drive, SBCKPT_MEDIUM_PREFIX) ?
                       "" : SBCKPT_DISK_PREFIX, drive, NULL);
}

char *sbqemu_drive_name_of(const char *volume)
{
    strstart(volume, SBCKPT_DISK_PREFIX, &volume);
    return g_strdup(volume);
}

/*
 * Chosen once, so that a filter that is added later renames nothing.  A series'
 * disk keeps the name that volume= gave, which must open it again next time,
 * and a medium stays one.
 */
static const char *GRAPH_RDLOCK node_name(BlockDriverState *bs,
                                          DeviceState *device)
{
    BDRVSbckptState *s = sbqemu_node_state(bs);
    const char *volume = s->options->volume;

    if (s->name) {
        return s->name;
    }
    if (volume && (sbqemu_node_names_series(s) ||
                   (g_str_has_prefix(volume, SBCKPT_MEDIUM_PREFIX) &&
                    bdrv_is_read_only(bs)))) {
        s->name = sbqemu_drive_name_of(volume);
    } else {
        s->name = g_strdup(user_name(bs) ?: device ? device->id : NULL);
    }
    return s->name;
}

char *sbqemu_drive_volume_name(BlockBackend *blk)
{
    BlockDriverState *bs;
    const char *name;

    GRAPH_RDLOCK_GUARD_MAINLOOP();
    bs = layer_bottom(blk_bs(blk));
    name = sbqemu_node_state(bs) ? node_name(bs, blk_get_attached_dev(blk))
                                 : NULL;
    return name ? sbqemu_volume_name_of(name) : NULL;
}

bool sbqemu_drive_skips_free(BlockBackend *blk)
{
    BDRVSbckptState *s;

    GRAPH_RDLOCK_GUARD_MAINLOOP();
    s = sbqemu_node_state(layer_bottom(blk_bs(blk)));
    return s && s->options->skip_free;
}

/* Returns whether @bs shows less than the node below it. */
static bool layer_window(BlockDriverState *bs, SbckptWindow *window)
{
    *window = (SbckptWindow) { };
    if (is_raw(bs)) {
        window->has_size = raw_get_window(bs, &window->offset, &window->size);
    }
    return window->offset || window->has_size;
}

SbckptWindow sbqemu_drive_window(BlockBackend *blk)
{
    BlockDriverState *bs = blk_bs(blk);
    SbckptWindow window = { };

    GRAPH_RDLOCK_GUARD_MAINLOOP();
    while (bs && !layer_window(bs, &window)) {
        bs = layer_below(bs);
    }
    return window;
}

bool sbqemu_drive_is_external(BlockBackend *blk)
{
    DeviceState *device = blk_get_attached_dev(blk);

    GRAPH_RDLOCK_GUARD_MAINLOOP();
    return device && !is_flash(device) && blk_bs(blk) &&
           !sbqemu_node_state(layer_bottom(blk_bs(blk)));
}

BlockDriverState *sbqemu_drive_medium(BlockBackend *blk)
{
    GRAPH_RDLOCK_GUARD_MAINLOOP();
    return sbqemu_drive_is_external(blk) && !blk_supports_write_perm(blk) ?
           bdrv_skip_filters(blk_bs(blk)) : NULL;
}

static bool is_listed(GArray *drives, BlockDriverState *bs)
{
    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        if (drive->bs == bs) {
            return true;
        }
    }
    return false;
}

GArray *sbqemu_drives_list(void)
{
    GArray *drives = g_array_new(true, false, sizeof(SbckptDrive));

    GRAPH_RDLOCK_GUARD_MAINLOOP();
    SBCKPT_FOR_EACH_BACKEND(blk) {
        DeviceState *device = blk_get_attached_dev(blk);
        BlockDriverState *bs = layer_bottom(blk_bs(blk));
        BDRVSbckptState *s = sbqemu_node_state(bs);

        if (device && s && node_name(bs, device) && !is_listed(drives, bs)) {
            SbckptDrive drive = { s->name, s->disk, bs, blk };

            g_array_append_val(drives, drive);
        }
    }
    return drives;
}

void sbqemu_drives_add(sbckpt_parts *parts)
{
    g_autoptr(GArray) drives = sbqemu_drives_list();

    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        sbqemu_disk_hold(drive->disk);
        sbckpt_parts_add_disk(parts, drive->name, drive->disk);
    }
}

/* A restore has to give the device the same bytes from the disk alone. */
static bool GRAPH_RDLOCK layers_check(BlockBackend *blk, const char *name,
                                      Error **errp)
{
    unsigned windows = 0;
    SbckptWindow window;

    for (BlockDriverState *bs = blk_bs(blk); layer_below(bs);
         bs = layer_below(bs)) {
        const char *driver = bdrv_get_format_name(bs);

        if (!sbckpt_is_allowed(SBCKPT_ALLOWED_BLOCK_NODE, driver)) {
            error_setg(errp, "drive '%s' cannot be checkpointed under a %s "
                       "node: %s", name, driver,
                       sbckpt_why_not_allowed(SBCKPT_ALLOWED_BLOCK_NODE,
                                              driver));
            return false;
        }
        windows += layer_window(bs, &window);
    }
    if (windows > 1) {
        error_setg(errp, "drive '%s' has several raw nodes with offset= or "
                   "size=, and a checkpoint describes one; merge them", name);
        return false;
    }
    return true;
}

static bool GRAPH_RDLOCK has_other_device(BlockDriverState *bs,
                                          BlockBackend *blk)
{
    SBCKPT_FOR_EACH_BACKEND(other) {
        if (other != blk && blk_get_attached_dev(other) &&
            layer_bottom(blk_bs(other)) == bs) {
            return true;
        }
    }
    return false;
}

static bool GRAPH_RDLOCK drive_check(BlockBackend *blk, DeviceState *device,
                                     sbckpt_store *store, Error **errp)
{
    BlockDriverState *bs = layer_bottom(blk_bs(blk));
    BDRVSbckptState *s = sbqemu_node_state(bs);

    if (!s) {
        return true;
    }
    if (!node_name(bs, device)) {
        error_setg(errp, "the drive on %s has no name for a checkpoint to use; "
                   "give it a node-name", s->options->image);
        return false;
    }
    if (s->store != store) {
        error_setg(errp, "drive '%s' is in %s, but checkpoints go to %s; both "
                   "must be in one store", s->name,
                   sbckpt_store_get_info(s->store)->location,
                   sbckpt_store_get_info(store)->location);
        return false;
    }
    if (has_other_device(bs, blk)) {
        error_setg(errp, "drive '%s' has several devices, which a restore "
                   "could not give it; give each a drive of its own", s->name);
        return false;
    }
    return layers_check(blk, s->name, errp);
}

bool sbqemu_drives_check(sbckpt_store *store, Error **errp)
{
    GRAPH_RDLOCK_GUARD_MAINLOOP();
    SBCKPT_FOR_EACH_BACKEND(blk) {
        DeviceState *device = blk_get_attached_dev(blk);

        if (device && blk_bs(blk) && !drive_check(blk, device, store, errp)) {
            return false;
        }
    }
    return true;
}

static bool any_disk(bool (*test)(const sbckpt_disk *disk))
{
    SBCKPT_FOR_EACH_NODE(bs) {
        BDRVSbckptState *s = sbqemu_node_state(bs);

        if (s && s->disk && test(s->disk)) {
            return true;
        }
    }
    return false;
}

bool sbqemu_drives_are_waiting(void)
{
    return any_disk(sbckpt_disk_is_waiting);
}

bool sbqemu_drives_are_durable(void)
{
    return any_disk(sbckpt_disk_is_durable);
}

sbckpt_store *sbqemu_drives_get_store(const SbckptStoreOptions *options,
                                      sbckpt_error *error)
{
    SBCKPT_FOR_EACH_NODE(bs) {
        BDRVSbckptState *s = sbqemu_node_state(bs);

        if (s && !options->store) {
            return sbqemu_store_ref(s->store);
        }
    }
    return sbqemu_store_get(options, error);
}

static BlockDriverState *layer_above_unlocked(BlockDriverState *bs)
{
    GRAPH_RDLOCK_GUARD_MAINLOOP();
    return layer_above(bs);
}

static void node_refresh_size(BlockDriverState *bs)
{
    for (; bs; bs = layer_above_unlocked(bs)) {
        bdrv_refresh_total_sectors(bs, bs->total_sectors);
    }
}

static int node_move(BlockDriverState *bs, const sbckpt_volume *volume,
                     sbckpt_error *error)
{
    int ret;

    bdrv_drained_begin(bs);
    ret = sbqemu_node_move(bs, volume, error);
    bdrv_drained_end(bs);
    return ret;
}

static const sbckpt_volume *node_find_disk(BlockDriverState *bs,
                                           sbckpt_snapshot *checkpoint)
{
    const sbckpt_volume *volume;
    const char *name;

    GRAPH_RDLOCK_GUARD_MAINLOOP();
    name = node_name(bs, NULL);
    if (name && !sbckpt_snapshot_find_disk(checkpoint, name, &volume, NULL)) {
        return volume;
    }
    return NULL;
}

int sbqemu_drives_move_early(sbckpt_snapshot *checkpoint, sbckpt_error *error)
{
    SBCKPT_FOR_EACH_NODE(bs) {
        const sbckpt_volume *volume;

        if (!sbqemu_node_state(bs)) {
            continue;
        }
        volume = node_find_disk(bs, checkpoint);
        if ((volume ? node_move(bs, volume, error)
                    : sbqemu_node_require_image(bs, error)) < 0) {
            return error->code;
        }
        if (volume) {
            node_refresh_size(bs);
        }
    }
    return 0;
}

void sbqemu_drives_refresh_sizes(void)
{
    g_autoptr(GArray) drives = sbqemu_drives_list();

    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        BdrvChild *root = (BdrvChild *)blk_root(drive->blk);
        int64_t old_sectors = root->bs->total_sectors;

        node_refresh_size(drive->bs);
        if (root->bs->total_sectors != old_sectors) {
            root->klass->resize(root);
        }
    }
}

int sbqemu_drives_move(sbckpt_snapshot *checkpoint, sbckpt_error *error)
{
    g_autoptr(GArray) drives = sbqemu_drives_list();
    const sbckpt_volume *disk;

    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        if (!sbqemu_node_state(drive->bs)->is_restored &&
            (sbckpt_snapshot_find_disk(checkpoint, drive->name, &disk, error) ||
             node_move(drive->bs, disk, error))) {
            return error->code;
        }
    }
    sbqemu_drives_refresh_sizes();
    return 0;
}
