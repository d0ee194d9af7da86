/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Private files for QEMU. They are in memory and have no names, so nothing can be left behind. */
#include <sys/mman.h>

#include "machine/command/internal.h"

#define BOOT_FILE_BYTES_MAX (UINT64_C(4) << 30)

const char *sb_command_file_new(sb_command *command, const char *name, uint64_t size_bytes,
                                const sbckpt_volume *contents)
{
    if (command->file_count == SB_COMMAND_FILES_MAX)
        sb_command_malformed(command, "number of flash drives");
    if (command->error.code != 0)
        return name;
    int fd = command->dry_run ? -1 : memfd_create(name, MFD_CLOEXEC);
    command->files[command->file_count++] = (sb_private_file){fd, contents};
    if (command->dry_run)
        return command->file_folder ? sb_command_text(command, "%s/%s", command->file_folder, name)
                                    : name;
    if (fd < 0 || ftruncate(fd, (off_t)size_bytes) != 0)
        sb_command_fail(command, -EIO, "cannot make a private %s: %s", name, strerror(errno));
    return sb_command_text(command, "/proc/self/fd/%d", fd);
}

static void fill(sb_command *command, const sb_private_file *file)
{
    size_t size = file->contents ? sbckpt_volume_size(file->contents) : 0;
    if (size == 0)
        return;
    void *data = mmap(NULL, size, PROT_WRITE, MAP_SHARED | MAP_POPULATE, file->fd, 0);
    if (data == MAP_FAILED) {
        sb_command_fail(command, -EIO, "cannot make a private %s: %s",
                        sbckpt_volume_name(file->contents), strerror(errno));
        return;
    }
    sbckpt_error error;
    if (sbckpt_volume_read(file->contents, 0, data, size, &error) != 0)
        sb_command_fail(command, error.code, "%s", error.message);
    munmap(data, size);
}

void sb_command_files_fill(sb_command *command)
{
    for (size_t i = 0; i < command->file_count && command->error.code == 0; i++)
        fill(command, &command->files[i]);
}

static void add_boot_file(sb_command *command, const char *option, const char *name)
{
    const sbckpt_volume *volume;
    if (sb_command_user_has(command, option) ||
        sbckpt_snapshot_find_volume(command->checkpoint, name, &volume, NULL) != 0)
        return;
    uint64_t size = sbckpt_volume_size(volume);
    if (size > BOOT_FILE_BYTES_MAX)
        sb_command_malformed(command, sb_command_text(command, "size of %s", name));
    sb_command_add(command, option, "%s", sb_command_file_new(command, name, size, volume));
}

void sb_command_add_boot_files(sb_command *command)
{
    add_boot_file(command, "-bios", "file/firmware");
    add_boot_file(command, "-kernel", "file/kernel");
    add_boot_file(command, "-initrd", "file/initrd");
    add_boot_file(command, "-shim", "file/shim");
    add_boot_file(command, "-dtb", "file/dtb");

    if (command->machine->boot.append)
        sb_command_add(command, "-append", "%s", command->machine->boot.append);
}
