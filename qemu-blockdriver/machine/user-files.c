/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Detaches RAM and flash from the user's files before a checkpoint is loaded
 * into them.  Each RAM block keeps its address and the number of its
 * descriptor, so the rest of QEMU sees no change.  The caller holds the BQL.
 */
#include "qemu/osdep.h"
#include "exec/memory.h"
#include "exec/ramblock.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/madvise.h"
#include "qemu/memfd.h"
#include "sbckpt/block/drives.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/machine/user-files.h"

static GSList *created_files;   /* of struct stat */
static bool are_detached;

bool sbqemu_flash_is_private(BlockBackend *blk)
{
    g_autofree char *volume = sbqemu_drive_volume_name(blk);

    return are_detached && !volume;
}

void sbqemu_ram_file_created(int fd)
{
    struct stat file;

    if (fstat(fd, &file) == 0) {
        created_files = g_slist_prepend(created_files,
                                        g_memdup2(&file, sizeof(file)));
    }
}

/* Given a folder, QEMU makes a file there that has no name. */
static bool file_is_ours(int fd)
{
    struct stat file;

    if (fstat(fd, &file) < 0) {
        return false;
    }
    for (GSList *each = created_files; each; each = each->next) {
        const struct stat *created = each->data;

        if (created->st_dev == file.st_dev && created->st_ino == file.st_ino) {
            return true;
        }
    }
    return file.st_nlink == 0;
}

/* A private mapping shows nothing in its file, and a memfd can be paged. */
static bool block_must_detach(RAMBlock *block)
{
    return qemu_ram_is_named_file(block) &&
           (!file_is_ours(block->fd) ||
            (!qemu_ram_is_shared(block) &&
             block->page_size == qemu_real_host_page_size()));
}

/* A memfd takes the file's place and number, so the block stays what it was. */
static bool block_detach(RAMBlock *block, Error **errp)
{
    bool is_huge = block->page_size > qemu_real_host_page_size();
    int sharing = qemu_ram_is_shared(block) ? MAP_SHARED : MAP_PRIVATE;
    int fd = qemu_memfd_create(block->idstr,
                               block->fd_offset + block->max_length, is_huge,
                               is_huge ? block->page_size : 0, 0, errp);
    bool moved;

    if (fd < 0) {
        return false;
    }
    moved = mmap(block->host, block->max_length, PROT_READ | PROT_WRITE,
                 MAP_FIXED | sharing, fd, block->fd_offset) != MAP_FAILED &&
            dup3(fd, block->fd, O_CLOEXEC) >= 0;
    if (moved) {
        block->flags &= ~RAM_NAMED_FILE;
        qemu_madvise(block->host, block->max_length, QEMU_MADV_HUGEPAGE);
        sbqemu_ram_advise(block);
    } else {
        error_setg_errno(errp, errno, "cannot map it");
    }
    close(fd);
    return moved;
}

int sbqemu_user_files_detach(sbckpt_error *error)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();
    Error *err = NULL;

    are_detached = true;
    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];

        if (!block_must_detach(block)) {
            continue;
        }
        if (!block_detach(block, &err)) {
            error_prepend(&err, "%s needs memory of its own, since a restore "
                          "leaves its file alone: ", block->idstr);
            return sbqemu_error_take(error, -ENOMEM, err);
        }
        if (qemu_ram_is_shared(block)) {
            warn_report("sbckpt: the file of %s was there before, so the "
                        "restored guest does not use it; name a new file to "
                        "share its memory", block->idstr);
        }
    }
    return 0;
}

bool sbqemu_user_files_allow_rewind(Error **errp)
{
    g_autoptr(GPtrArray) blocks = sbqemu_ram_blocks();

    for (unsigned i = 0; i < blocks->len; i++) {
        RAMBlock *block = blocks->pdata[i];

        if (qemu_ram_is_named_file(block) && qemu_ram_is_shared(block) &&
            !file_is_ours(block->fd)) {
            error_setg(errp, "it would overwrite the file of %s, which was "
                       "there before QEMU; restore the checkpoint instead",
                       block->idstr);
            return false;
        }
    }
    return true;
}

void sbqemu_user_files_detach_flash(void)
{
    are_detached = true;
}
