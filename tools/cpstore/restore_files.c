/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Private files for QEMU. They are in memory and have no names, so nothing can be left behind. */
#include <sys/mman.h>

#include "restore.h"

#define BOOT_FILE_BYTES_MAX (UINT64_C(4) << 30)

const char *restore_file_new(restore_plan *plan, const char *name, uint64_t size_bytes,
                             const sbckpt_volume *contents)
{
    if (plan->file_count == RESTORE_FILES_MAX)
        restore_malformed(plan, "number of flash drives");
    if (plan->dry_run || plan->error.code != 0)
        return name;

    int fd = memfd_create(name, MFD_CLOEXEC);
    if (fd >= 0)
        plan->files[plan->file_count++] = (restore_file){fd, contents};
    if (fd < 0 || ftruncate(fd, (off_t)size_bytes) != 0)
        restore_fail(plan, -EIO, "cannot make a private %s: %s", name, strerror(errno));
    return restore_text(plan, "/proc/self/fd/%d", fd);
}

static void fill(restore_plan *plan, const restore_file *file)
{
    size_t size = file->contents ? sbckpt_volume_size(file->contents) : 0;
    if (size == 0)
        return;
    void *data = mmap(NULL, size, PROT_WRITE, MAP_SHARED | MAP_POPULATE, file->fd, 0);
    if (data == MAP_FAILED) {
        restore_fail(plan, -EIO, "cannot make a private %s: %s", sbckpt_volume_name(file->contents),
                     strerror(errno));
        return;
    }
    sbckpt_error error;
    if (sbckpt_volume_read(file->contents, 0, data, size, &error) != 0)
        restore_fail(plan, error.code, "%s", error.message);
    munmap(data, size);
}

void restore_files_fill(restore_plan *plan)
{
    for (size_t i = 0; i < plan->file_count && plan->error.code == 0; i++)
        fill(plan, &plan->files[i]);
}

static void add_boot_file(restore_plan *plan, const char *option, const char *name)
{
    const sbckpt_volume *volume;
    if (restore_user_count(plan, option) ||
        sbckpt_snapshot_find_volume(plan->checkpoint, name, &volume, NULL) != 0)
        return;
    uint64_t size = sbckpt_volume_size(volume);
    if (size > BOOT_FILE_BYTES_MAX)
        restore_malformed(plan, restore_text(plan, "size of %s", name));
    restore_add(plan, option, "%s", restore_file_new(plan, name, size, volume));
}

void restore_add_boot_files(restore_plan *plan)
{
    add_boot_file(plan, "-bios", "file/firmware");
    add_boot_file(plan, "-kernel", "file/kernel");
    add_boot_file(plan, "-initrd", "file/initrd");
    add_boot_file(plan, "-shim", "file/shim");
    add_boot_file(plan, "-dtb", "file/dtb");

    const json_t *boot = restore_get_object(plan, plan->machine, "boot");
    if (json_object_get(boot, "append"))
        restore_add(plan, "-append", "%s", restore_get_text(plan, boot, "append"));
}
