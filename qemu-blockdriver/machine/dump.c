/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Writes plain copies of a stopped guest, for tests to compare. */
#include "qemu/osdep.h"
#include "block/block_int.h"
#include "qapi/error.h"
#include "qemu/cutils.h"
#include "qemu/units.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/machine/external.h"
#include "sbckpt/machine/machine.h"
#include "sbckpt/machine/ram.h"
#include "system/block-backend.h"

#define CHUNK_BYTES (256 * KiB)

typedef struct Source {
    const char *name;       /* of its volume */
    uint64_t size_bytes;
    const uint8_t *ram;
    sbckpt_disk *disk;
    BlockBackend *external;
} Source;

static bool source_copy(const Source *source, int fd, Error **errp)
{
    g_autofree void *buffer = g_malloc(CHUNK_BYTES);
    bool ok = ftruncate(fd, source->size_bytes) == 0;
    sbckpt_error error;

    for (uint64_t at = 0; ok && at < source->size_bytes; at += CHUNK_BYTES) {
        size_t length = MIN(CHUNK_BYTES, source->size_bytes - at);

        /* RAM is copied too, as the kernel may be unable to fault it in. */
        if (source->ram) {
            memcpy(buffer, source->ram + at, length);
        } else if (source->external) {
            errno = -bdrv_pread((BdrvChild *)blk_root(source->external), at,
                                length, buffer, 0);
            ok = errno == 0;
        } else if (sbckpt_disk_read(source->disk, at,
                                    &(struct iovec) { buffer, length }, 1,
                                    NULL, NULL, &error) < 0) {
            sbqemu_error_give(&error, errp);
            return false;
        }
        ok = ok && (buffer_is_zero(buffer, length) ||
                    pwrite(fd, buffer, length, at) == length);
    }
    if (!ok) {
        error_setg_errno(errp, errno, "cannot copy %s", source->name);
    }
    return ok;
}

static bool source_dump(const Source *source, const char *dir, Error **errp)
{
    g_autofree char *escaped = g_uri_escape_string(source->name, NULL, false);
    g_autofree char *path = g_build_filename(dir, escaped, NULL);
    int fd = qemu_create(path, O_WRONLY | O_TRUNC, 0600, errp);
    bool copied = fd >= 0 && source_copy(source, fd, errp);

    if (fd >= 0) {
        qemu_close(fd);
    }
    return copied;
}

bool sbqemu_dump(const char *dir, Error **errp)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    g_autoptr(GArray) drives = sbqemu_drives_list();

    if (g_mkdir_with_parents(dir, 0700) < 0) {
        error_setg_errno(errp, errno, "cannot create %s", dir);
        return false;
    }
    for (unsigned i = 0; i < blocks->len; i++) {
        sbckpt_ram_block block = sbqemu_ram_describe(blocks->pdata[i]);
        g_autofree char *name = g_strconcat("ram/", block.name, NULL);
        Source source = { name, block.size_bytes, .ram = block.address };

        if (!source_dump(&source, dir, errp)) {
            return false;
        }
    }
    SBCKPT_FOR_EACH_DRIVE(drive, drives) {
        g_autofree char *name = sbqemu_volume_name_of(drive->name);
        Source source = { name, sbckpt_disk_size(drive->disk),
                          .disk = drive->disk };

        if (!source_dump(&source, dir, errp)) {
            return false;
        }
    }
    SBCKPT_FOR_EACH_BACKEND(blk) {
        g_autofree char *name = sbqemu_external_volume_name(blk);
        Source source = { name, name ? blk_getlength(blk) : 0,
                          .external = blk };

        if (name && blk_supports_write_perm(blk) &&
            !source_dump(&source, dir, errp)) {
            return false;
        }
    }
    return true;
}
