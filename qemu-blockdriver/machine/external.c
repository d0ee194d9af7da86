/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Chooses, names and watches the external drives that a producer captures. */
#include "qemu/osdep.h"
#include "hw/qdev-core.h"
#include "qapi/error.h"
#include "qemu/id.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/block/reading.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/media.h"
#include "system/block-backend.h"
#include "system/replay.h"

static uint64_t media_max_bytes = UINT64_MAX;

void sbqemu_externals_set_media_max(uint64_t size_bytes)
{
    media_max_bytes = size_bytes;
}

static SbckptWatch *watch_of(BlockBackend *blk)
{
    return blk_root(blk) ? blk_root(blk)->watch : NULL;
}

/*
 * Some devices, such as virtio-blk-pci, hand their drive to a part.  libvirt
 * demands a prefix of the ids that it has not chosen itself.
 */
static const char *device_id(BlockBackend *blk)
{
    Object *obj = OBJECT(blk_get_attached_dev(blk));

    for (; obj; obj = obj->parent) {
        const char *id = object_dynamic_cast(obj, TYPE_DEVICE) ? DEVICE(obj)->id
                                                               : NULL;

        if (id) {
            return g_str_has_prefix(id, "ua-") && id_wellformed(id + 3) ?
                   id + 3 : id;
        }
    }
    return NULL;
}

static bool node_is_libvirts(BlockDriverState *bs)
{
    return g_str_has_prefix(bdrv_get_node_name(bs), "libvirt-");
}

bool sbqemu_externals_are_libvirts(void)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        if (sbqemu_drive_is_external(blk) && node_is_libvirts(blk_bs(blk))) {
            return true;
        }
    }
    return false;
}

char *sbqemu_external_id(BlockBackend *blk)
{
    const char *node;

    if (watch_of(blk)) {
        return g_strdup(watch_of(blk)->id);
    }
    if (*blk_name(blk) || !blk_bs(blk)) {
        return *blk_name(blk) ? g_strdup(blk_name(blk)) : NULL;
    }
    /* libvirt numbers its nodes anew at each start, and QEMU at random. */
    node = bdrv_get_node_name(blk_bs(blk));
    if ((node_is_libvirts(blk_bs(blk)) || !id_wellformed(node)) &&
        device_id(blk)) {
        return g_strdup(device_id(blk));
    }
    return id_wellformed(node) ? g_strdup(node)
                               : g_strconcat("drive-", node + 1, NULL);
}

/* As last seen: asking the driver could wait for its storage. */
static uint64_t drive_size(BlockBackend *blk)
{
    return blk_bs(blk)->total_sectors * BDRV_SECTOR_SIZE;
}

static bool lets_others_write(BlockBackend *blk)
{
    uint64_t perm, shared_perm;

    blk_get_perm(blk, &perm, &shared_perm);
    return shared_perm & BLK_PERM_WRITE;
}

static bool has_other_device(BlockBackend *blk)
{
    SBCKPT_FOR_EACH_BACKEND(other) {
        if (other != blk && blk_get_attached_dev(other) &&
            blk_bs(other) == blk_bs(blk)) {
            return true;
        }
    }
    return false;
}

static bool is_captured(BlockBackend *blk)
{
    if (!sbqemu_drive_is_external(blk)) {
        return false;
    }
    return blk_supports_write_perm(blk) ||
           (drive_size(blk) <= media_max_bytes && !lets_others_write(blk) &&
            !has_other_device(blk));
}

char *sbqemu_external_volume_name(BlockBackend *blk)
{
    g_autofree char *id = is_captured(blk) ? sbqemu_external_id(blk) : NULL;

    return id ? g_strconcat(blk_supports_write_perm(blk) ?
                            SBCKPT_DISK_PREFIX : SBCKPT_MEDIUM_PREFIX, id, NULL)
              : NULL;
}

static const char *refusal(BlockBackend *blk)
{
    if (lets_others_write(blk)) {
        return "others may write to it unseen; leave out share-rw=on";
    }
    if (blk_bs(blk)->bl.zoned != BLK_Z_NONE) {
        return "no checkpoint holds the state of its zones";
    }
    if (replay_mode != REPLAY_MODE_NONE) {
        return "an exact recording writes only to sbckpt drives; \"cpstore "
               "import\" it, or give it readonly=on";
    }
    return NULL;
}

bool sbqemu_externals_check(Error **errp)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        if (sbqemu_drive_is_external(blk) && blk_supports_write_perm(blk) &&
            refusal(blk)) {
            g_autofree char *id = sbqemu_external_id(blk);

            error_setg(errp, "drive '%s' cannot be checkpointed: %s", id,
                       refusal(blk));
            return false;
        }
    }
    return true;
}

static void watch_free(void *opaque)
{
    SbckptWatch *watch = opaque;

    g_free(watch->id);
    g_free(watch->digest);
    g_free(watch);
}

static int watch_new(BlockBackend *blk, sbckpt_error *error)
{
    SbckptWatch *watch = g_new(SbckptWatch, 1);
    sbckpt_external_options options =
        SBCKPT_INIT(sbckpt_external_options, .read = sbqemu_watch_read,
                    .find_zeros = sbqemu_watch_find_zeros,
                    .release = watch_free, .opaque = watch);

    *watch = (SbckptWatch) { blk, .id = sbqemu_external_id(blk) };
    if (sbckpt_external_open(&options, &watch->external, error) < 0) {
        watch_free(watch);
        return error->code;
    }
    sbqemu_watch_begin(watch);
    return 0;
}

int sbqemu_externals_watch(sbckpt_error *error)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        if (is_captured(blk) && !watch_of(blk) && watch_new(blk, error) < 0) {
            return error->code;
        }
    }
    return 0;
}

/* Nothing keeps another program from overwriting a read-only file. */
static void medium_follow(SbckptWatch *watch)
{
    const char *digest = sbqemu_medium_digest(watch->blk);

    if (g_strcmp0(digest, watch->digest)) {
        sbckpt_external_reset(watch->external, "was overwritten");
        g_free(watch->digest);
        watch->digest = g_strdup(digest);
    }
}

void sbqemu_externals_add(sbckpt_parts *parts, bool with_media)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        g_autofree char *volume = sbqemu_external_volume_name(blk);
        SbckptWatch *watch = watch_of(blk);

        /* The image that is saved at exit holds what it can. */
        if (volume && watch &&
            (with_media || (blk_supports_write_perm(blk) && !refusal(blk)))) {
            /* Closing one waits for the commit, and that for this thread. */
            sbqemu_disks_hold_all();
            medium_follow(watch);
            sbckpt_parts_add_external(parts, volume, watch->external,
                                      drive_size(blk));
        }
    }
}
