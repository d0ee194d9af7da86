/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Describes the drives that devices use, and where their contents are. */
#include "qemu/osdep.h"
#include "block/block_int.h"
#include "hw/boards.h"
#include "system/block-backend.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/internal.h"
#include "sbckpt/machine/media.h"

char *sbqemu_machine_drive_id(BlockBackend *blk)
{
    g_autofree char *volume = sbqemu_drive_volume_name(blk);

    return volume ? g_strdup(strchr(volume, '/') + 1) : sbqemu_external_id(blk);
}

/* As last seen: asking the driver could wait for its storage. */
static int64_t drive_size(BlockBackend *blk)
{
    BlockDriverState *bs = blk_bs(blk);

    return bs ? bs->total_sectors * BDRV_SECTOR_SIZE : -1;
}

static void add_flash_unit(QDict *drive, DeviceState *dev)
{
    static const char *const banks[] = { "system.flash0", "system.flash1" };

    for (size_t unit = 0; unit < ARRAY_SIZE(banks); unit++) {
        if (OBJECT(dev) ==
            object_resolve_path_component(OBJECT(current_machine),
                                          banks[unit])) {
            qdict_put_int(drive, "flash", unit);
        }
    }
}

static QDict *describe_window(BlockBackend *blk)
{
    SbckptWindow window = sbqemu_drive_window(blk);
    QDict *described = qdict_new();

    if (window.offset) {
        qdict_put_int(described, "offset", window.offset);
    }
    if (window.has_size) {
        qdict_put_int(described, "size", window.size);
    }
    return described;
}

static QDict *describe_drive(BlockBackend *blk, const char *id)
{
    g_autofree char *volume = sbqemu_drive_volume_name(blk);
    QDict *drive = qdict_new();

    qdict_put_str(drive, "id", id);
    qdict_put_bool(drive, "read-only", !blk_supports_write_perm(blk));
    if (volume) {
        qdict_put_str(drive, "volume", volume);
        qdict_put(drive, "window", describe_window(blk));
        qdict_put_bool(drive, "discard",
                       blk_bs(blk)->open_flags & BDRV_O_UNMAP);
        if (sbqemu_drive_skips_free(blk)) {
            qdict_put_bool(drive, "skip-free", true);
        }
    } else if (blk_bs(blk)) {
        volume = sbqemu_external_volume_name(blk);
        sbqemu_put_text(drive, "volume", volume);
        if (volume) {
            qdict_put(drive, "window", qdict_new());
            qdict_put_bool(drive, "discard",
                           blk_bs(blk)->open_flags & BDRV_O_UNMAP);
        }
        qdict_put_int(drive, "size", drive_size(blk));
        sbqemu_put_text(drive, "digest", sbqemu_medium_digest(blk));
        sbqemu_put_text(drive, "stamp", sbqemu_medium_stamp(blk));
    }
    add_flash_unit(drive, blk_get_attached_dev(blk));
    return drive;
}

void sbqemu_machine_add_drives(QDict *machine)
{
    QList *drives = qlist_new();

    SBCKPT_FOR_EACH_BACKEND(blk) {
        g_autofree char *id =
            blk_get_attached_dev(blk) ? sbqemu_machine_drive_id(blk) : NULL;

        if (id) {
            qlist_append(drives, describe_drive(blk, id));
        }
    }
    qdict_put(machine, "drives", drives);
}

/* QEMU has no notifier for a change of medium, of size or of the graph. */
void sbqemu_machine_fingerprint_drives(GString *print)
{
    SBCKPT_FOR_EACH_BACKEND(blk) {
        BlockDriverState *bs = blk_bs(blk);
        SbckptWindow window = sbqemu_drive_window(blk);
        g_autofree char *external = sbqemu_external_volume_name(blk);

        g_string_append(print, external ?: "");
        g_string_append_printf(print, " %s %s %" PRId64 " %d ", blk_name(blk),
                               bs ? bdrv_get_node_name(bs) : "",
                               drive_size(blk), blk_supports_write_perm(blk));
        g_string_append_printf(print, "%" PRIu64 " %d %s %s\n", window.offset,
                               window.has_size, sbqemu_medium_digest(blk) ?: "",
                               sbqemu_medium_stamp(blk) ?: "");
    }
}
