/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps a checkpoint that is being loaded away from the user's own disks.  An
 * external drive may stay only if it is a medium whose digest was compared.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-commands-block-core.h"
#include "qobject/qdict.h"
#include "sbckpt/block/driver.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/machine/external.h"
#include "system/block-backend.h"

/* The volume that @blk would have to become, or NULL if it may stay. */
static const char *volume_in(const sbckpt_machine *machine, BlockBackend *blk)
{
    g_autofree char *id =
        sbqemu_drive_is_external(blk) ? sbqemu_external_id(blk) : NULL;

    for (const sbckpt_drive *drive = machine->drives; drive && id;
         drive = drive->next) {
        if (g_str_equal(drive->id, id) && !drive->digest) {
            return drive->volume;
        }
    }
    return NULL;
}

static BlockDriverState *view_open(BlockBackend *blk,
                                   sbckpt_snapshot *checkpoint,
                                   const char *volume, Error **errp)
{
    QDict *options = qdict_new();
    int flags = blk_bs(blk)->open_flags & (BDRV_O_RDWR | BDRV_O_UNMAP);
    BlockDriverState *bs;

    qdict_put_str(options, "driver", "sbckpt");
    qdict_put_str(options, "image", sbckpt_snapshot_get_info(checkpoint)->id);
    qdict_put_str(options, "volume", volume);
    sbqemu_driver_environment.store = sbckpt_snapshot_get_store(checkpoint);
    bs = bdrv_open(NULL, NULL, options, flags, errp);
    sbqemu_driver_environment.store = NULL;
    return bs;
}

static bool drive_replace(BlockBackend *blk, sbckpt_snapshot *checkpoint,
                          const char *volume, Error **errp)
{
    g_autofree char *old_node = g_strdup(bdrv_get_node_name(blk_bs(blk)));
    int64_t old_sectors = blk_bs(blk)->total_sectors;
    BlockDriverState *bs = view_open(blk, checkpoint, volume, errp);
    BdrvChild *root = (BdrvChild *)blk_root(blk);
    bool is_replaced;

    if (!bs) {
        return false;
    }
    sbqemu_node_state(bs)->name = sbqemu_drive_name_of(volume);
    sbqemu_node_state(bs)->is_restored = true;
    sbqemu_node_state(bs)->is_stand_in = true;
    is_replaced = bdrv_try_change_aio_context(bs, blk_get_aio_context(blk),
                                              NULL, errp) == 0 &&
                  blk_replace_bs(blk, bs, errp) == 0;
    if (is_replaced && bs->total_sectors != old_sectors) {
        root->klass->resize(root);
    }
    /* So that no command succeeds on a disk that the guest no longer has. */
    if (is_replaced) {
        qmp_blockdev_del(old_node, NULL);
    }
    bdrv_unref(bs);
    return is_replaced;
}

static bool machine_has_externals(void)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        if (sbqemu_drive_is_external(blk)) {
            return true;
        }
    }
    return false;
}

int sbqemu_externals_replace(sbckpt_snapshot *checkpoint, sbckpt_error *error)
{
    g_autoptr(sbckpt_machine) machine = NULL;
    Error *err = NULL;

    if (!machine_has_externals()) {
        return 0;
    }
    if (sbckpt_machine_load(checkpoint, "QEMU", &machine, error) < 0) {
        return error->code;
    }
    SBCKPT_FOR_EACH_BACKEND(blk) {
        const char *volume = volume_in(machine, blk);

        if (volume && !drive_replace(blk, checkpoint, volume, &err)) {
            return sbqemu_error_take(error, -EIO, err);
        }
    }
    return 0;
}

bool sbqemu_externals_allow_rewind(sbckpt_snapshot *checkpoint, Error **errp)
{
    g_autoptr(sbckpt_machine) machine = NULL;
    sbckpt_error error;

    if (!machine_has_externals()) {
        return true;
    }
    if (sbckpt_machine_load(checkpoint, "QEMU", &machine, &error) < 0) {
        sbqemu_error_give(&error, errp);
        return false;
    }
    SBCKPT_FOR_EACH_BACKEND(blk) {
        if (volume_in(machine, blk)) {
            g_autofree char *id = sbqemu_external_id(blk);

            error_setg(errp, "it would have to overwrite drive '%s', which is "
                       "not an sbckpt drive; \"cpstore restore %s\" starts a "
                       "guest with private disks, which can be rewound", id,
                       sbckpt_snapshot_get_info(checkpoint)->id);
            return false;
        }
    }
    return true;
}
