/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Adds drives: the checkpoint's disks, private flash, empty trays, and media that the user has. */
#include "machine/command/internal.h"

#define FLASH_BYTES_MAX (64 << 20)

/* Also sees to it that the user's drive gets no second device from QEMU's default if=. */
static bool user_gives(sb_command *command, const char *id, const char *interface)
{
    const char *given;
    for (size_t nth = 0; (given = sb_command_user_value(command, "-drive", nth)); nth++) {
        const char *given_id = sb_command_option_get(command, given, "id", NULL);
        if (!given_id || strcmp(given_id, id) != 0)
            continue;
        if (!sb_command_option_get(command, given, "if", NULL))
            sb_command_user_replace(command, "-drive", nth, "-drive",
                                    sb_command_text(command, "%s,%s", interface, given));
        return true;
    }
    return sb_command_user_sets(command, "-blockdev", "node-name", id);
}

static const char *window_member(sb_command *command, const sbckpt_value *value)
{
    return value ? sb_command_text(command, ",%s=%" PRIu64, value->name, value->number) : "";
}

const char *sb_command_drive_window(sb_command *command, const sbckpt_drive *drive)
{
    return sb_command_text(command, "%s%s", window_member(command, drive->window_offset),
                           window_member(command, drive->window_size));
}

const char *sb_command_drive_volume(sb_command *command, const sbckpt_drive *drive)
{
    bool is_medium = drive->is_read_only && sb_has_prefix(drive->volume, SBCKPT_MEDIUM_PREFIX);
    const char *name = sb_command_text(
        command, "%s%s", is_medium ? SBCKPT_MEDIUM_PREFIX : SBCKPT_DISK_PREFIX, drive->id);
    const sbckpt_volume *volume;
    if (strcmp(drive->volume, name) != 0 ||
        sbckpt_snapshot_find_volume(command->checkpoint, name, &volume, NULL) != 0)
        sb_command_malformed(command, "\"volume\"");
    return name;
}

static void put_stored_disk(sb_command *command, const sbckpt_drive *drive)
{
    const char *name = sb_command_drive_volume(command, drive);
    const char *image =
        sb_command_text(command, "%s,volume=%s%s%s", command->id, name, command->store_options,
                        drive->skips_free ? ",skip-free=on" : "");
    const char *window = sb_command_drive_window(command, drive);
    if (*window)
        sb_command_put(command, "driver=raw%s,file=sbckpt:%s", window,
                       sb_command_escape(command, image));
    else
        sb_command_put(command, "driver=sbckpt,image=%s", image);
    if (drive->discards)
        sb_command_put(command, "discard=unmap");
}

/* Its contents are a RAM block, which QEMU writes to the file as it loads the machine. */
static void put_blank_flash(sb_command *command, const sbckpt_drive *drive)
{
    if (!drive->size || drive->size->number > FLASH_BYTES_MAX) {
        sb_command_malformed(command, "size of flash");
        return;
    }
    const char *name = sb_command_text(command, "flash%" PRIu64, drive->flash->number);
    sb_command_put(command, "format=raw,file=%s",
                   sb_command_file_new(command, name, drive->size->number, NULL));
}

/* QEMU's own name for the drive of -cdrom is ide1-cd0, or on q35 ide2-cd0. */
static bool user_gives_cdrom(sb_command *command, const char *id)
{
    const char *cdrom = sb_command_user_value(command, "-cdrom", 0);
    if (!cdrom || !sb_has_prefix(id, "ide") || !strstr(id, "-cd"))
        return false;
    sb_command_user_replace(command, "-cdrom", 0, "-drive",
                            sb_command_text(command, "if=none,id=%s,readonly=on,file=%s", id,
                                            sb_command_escape(command, cdrom)));
    return true;
}

static void ask_for_medium(sb_command *command, const char *id, uint64_t size_bytes)
{
    sb_command_fail(command, -EINVAL,
                    "%s uses a read-only drive of %" PRIu64
                    " bytes that is not in the store; give it "
                    "with \"-- -drive id=%s,readonly=on,format=FORMAT,file=FILE\"",
                    command->id, size_bytes, id);
}

static void add_drive(sb_command *command, const sbckpt_drive *drive)
{
    const char *id = sb_command_word(command, drive->id, "\"id\"");
    const char *interface = "if=none";
    if (drive->flash)
        interface = sb_command_text(command, "if=pflash,unit=%" PRIu64, drive->flash->number);
    if (user_gives(command, id, interface) || (drive->size && user_gives_cdrom(command, id)))
        return;
    if (drive->size && !drive->volume && !drive->flash) {
        ask_for_medium(command, id, drive->size->number);
        return;
    }

    sb_command_put(command, "%s,id=%s", interface, id);
    if (drive->volume)
        put_stored_disk(command, drive);
    else if (drive->flash)
        put_blank_flash(command, drive);
    if (drive->is_read_only)
        sb_command_put(command, "readonly=on");
    sb_command_end(command, "-drive");
}

void sb_command_add_drives(sb_command *command)
{
    /* Asked first, since a flash drive that the user gives by id gains an if= of ours. */
    bool user_has_flash = sb_command_user_has(command, "-pflash") ||
                          sb_command_user_sets(command, "-drive", "if", "pflash") ||
                          sb_command_user_sets(command, "-machine", "pflash0", NULL);
    for (const sbckpt_drive *drive = command->machine->drives; drive; drive = drive->next)
        if (!user_has_flash || !drive->flash)
            add_drive(command, drive);
}
