/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Writes a checkpoint as a folder for an unpatched QEMU. The command is that of "cpstore restore",
 * drawn up as if the user had given each disk and flash as a file.
 */
#include <fcntl.h>
#include <sys/stat.h>

#include "image/privacy.h"
#include "image/rbd.h"
#include "machine/export/export.h"

#define STREAM_FILE "migration"
#define SCRIPT_FILE "run"
#define MARK_FILE "disks-changed"

typedef struct bundle {
    sb_checkpoint_export *job;
    sb_command *command;
    sb_atomic_file folder;
    json_t *files;   /* the volume of each file, by its name in the folder */
    bool has_serial; /* the first serial port is left for the script to connect */
} bundle;

static void bundle_close(bundle *b)
{
    sb_atomic_file_close(&b->folder);
    json_decref(b->files);
}

static void file_add(bundle *b, const char *name, const char *volume)
{
    if (json_object_set_new(b->files, name, json_string(volume)) != 0)
        sb_command_fail_memory(b->command);
}

static void user_add(sb_command *command, const char *option, const char *value)
{
    if (json_array_append_new(command->user, json_string(option)) != 0 ||
        json_array_append_new(command->user, json_string(value)) != 0)
        sb_command_fail_memory(command);
}

static void drive_give(bundle *b, const sbckpt_drive *drive)
{
    sb_command *command = b->command;
    const char *id = sb_command_word(command, drive->id, "\"id\"");
    if ((!drive->flash && !drive->volume) || sb_command_user_sets(command, "-drive", "id", id) ||
        sb_command_user_sets(command, "-blockdev", "node-name", id))
        return;
    const char *name = sb_command_text(command, "disk/%s.raw", id);
    if (drive->flash)
        file_add(b, name,
                 sb_command_text(command, "ram/system.flash%" PRIu64, drive->flash->number));
    else
        file_add(b, name, sb_command_drive_volume(command, drive));
    user_add(command, "-drive",
             sb_command_text(command, "id=%s,format=raw,file=%s%s%s%s", id, name,
                             sb_command_drive_window(command, drive),
                             drive->discards ? ",discard=unmap" : "",
                             drive->is_read_only ? ",readonly=on" : ""));
}

static bool serial_is_unconnected(const sb_command *command)
{
    const sbckpt_device *device = command->machine->devices;
    while (device && !sb_device_is_first_serial(device))
        device = device->next;
    return device && !sb_command_user_has(command, "-serial") &&
           !sb_command_user_has(command, "-chardev") && !sb_command_user_has(command, "-nographic");
}

static int command_draw(bundle *b)
{
    sb_command *command = b->command;
    for (const sbckpt_drive *drive = command->machine->drives; drive; drive = drive->next)
        drive_give(b, drive);
    b->has_serial = serial_is_unconnected(command);

    size_t given_count = json_array_size(command->user);
    if (b->has_serial)
        user_add(command, "-serial", "null");
    command->dry_run = true;
    command->is_unpatched = true;
    sb_command_add_machine(command);
    /* A dry run calls each boot file by the name of its volume. */
    for (size_t i = 0; i < command->file_count; i++) {
        const sbckpt_volume *contents = command->files[i].contents;
        if (contents)
            file_add(b, sbckpt_volume_name(contents), sbckpt_volume_name(contents));
    }
    while (json_array_size(command->user) > given_count)
        json_array_remove(command->user, given_count);
    return sb_export_command_check(b->job);
}

static const char *path_of(const bundle *b, const char *name)
{
    return sb_command_text(b->command, "%s/%s", b->folder.path, name);
}

void sbckpt_shell_word_print(FILE *out, const char *word)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789+,-./:=@_";
    if (*word && word[strspn(word, plain)] == '\0') {
        fputs(word, out);
        return;
    }
    putc('\'', out);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\'", out);
        putc(*word, out);
    }
    putc('\'', out);
}

static void words_print(FILE *out, const json_t *words)
{
    for (size_t i = 0; i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        fputs(*word == '-' ? " \\\n    " : " ", out);
        sbckpt_shell_word_print(out, word);
    }
}

/* The mark is on the disk before QEMU can write, so no crash leaves changed disks without it. */
static const char script_choices[] =
    "cd \"$(dirname \"$0\")\" || exit\n"
    "fail() { echo \"$0: $1\" >&2; exit 1; }\n"
    "case ${BOOT:-0} in\n"
    "0) [ ! -e " MARK_FILE " ] ||\n"
    "       fail 'KEEP=1 has changed the disks, which the saved RAM would corrupt; BOOT=1 boots "
    "them'\n"
    "   set -- -incoming file:" STREAM_FILE " \"$@\" ;;\n"
    "1) ;;\n"
    "*) fail \"BOOT is 1 or 0, not $BOOT\" ;;\n"
    "esac\n"
    "case ${KEEP:-0} in\n"
    "0) set -- -snapshot \"$@\" ;;\n"
    "1) touch " MARK_FILE " && sync " MARK_FILE " . || exit ;;\n"
    "*) fail \"KEEP is 1 or 0, not $KEEP\" ;;\n"
    "esac\n";

static void script_print(const bundle *b, FILE *out)
{
    fprintf(out,
            "#!/bin/sh\n"
            "# Resumes %s in QEMU 10.0, or in $QEMU. Arguments go to QEMU, which runs in this\n"
            "# folder. Writes to the disks are dropped at exit, unless KEEP=1 is set. After that\n"
            "# the disks no longer match the saved RAM, and can only be booted, with BOOT=1.\n"
            "%s",
            b->command->id, script_choices);
    if (b->has_serial)
        fputs("case \" $* \" in\n"
              "*\" -serial \"*) ;;\n"
              "*\" -nographic \"*) set -- -serial mon:stdio \"$@\" ;;\n"
              "*) set -- -serial null \"$@\" ;;\n"
              "esac\n",
              out);
    if (sb_command_needs_swtpm(b->command)) {
        const char *version = sb_command_swtpm_version(b->command);
        fprintf(out,
                "mkdir -p tpm && swtpm socket --daemon --terminate --tpmstate \"dir=$PWD/tpm\" \\\n"
                "    --ctrl \"type=unixio,path=$PWD/" SB_TPM_SOCKET "\" %s || exit\n",
                version ? version : "");
    }
    fputs("exec \"${QEMU:-qemu-system-x86_64}\"", out);
    words_print(out, b->command->arguments);
    words_print(out, b->command->user);
    fputs(" \\\n    \"$@\"\n", out);
}

static int script_write(const bundle *b)
{
    mode_t mode = sb_privacy_file_mode(b->folder.path) & S_IRWXG ? 0770 : 0700;
    int fd = open(path_of(b, SCRIPT_FILE), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    FILE *out = fd < 0 ? NULL : fdopen(fd, "w");
    if (out)
        script_print(b, out);
    else
        sb_close_pointer(&fd);
    bool is_written = out && fflush(out) == 0 && !ferror(out) && fsync(fd) == 0;
    if (!out || fclose(out) != 0 || !is_written)
        return sb_fail_errno(b->job->error, "cannot write %s", b->folder.name);
    return 0;
}

static int files_write(const bundle *b)
{
    sb_checkpoint_export *job = b->job;
    if (!sb_privacy_folder_make(path_of(b, "disk"), b->folder.path) ||
        !sb_privacy_folder_make(path_of(b, "file"), b->folder.path))
        return sb_fail_errno(job->error, "cannot write %s", b->folder.name);
    const char *name;
    json_t *volume_name;
    json_object_foreach(b->files, name, volume_name)
    {
        const sbckpt_volume *volume;
        if (sbckpt_snapshot_find_volume(b->command->checkpoint, json_string_value(volume_name),
                                        &volume, NULL) != 0) {
            sb_command_malformed(b->command, "\"volume\"");
            return sb_export_command_check(job);
        }
        SB_TRY(sb_transfer_to_path(&job->out, volume, path_of(b, name), "raw"));
    }
    return 0;
}

int sb_export_folder(sb_checkpoint_export *job)
{
    if (strcmp(job->path, "-") == 0 || sb_rbd_is_name(job->path))
        return sb_fail_usage(&job->out.task, "--format qemu writes a folder, and %s is none",
                             job->path);
    size_t length = strlen(job->path);
    while (length > 1 && job->path[length - 1] == '/')
        length--;
    const char *name = sb_command_text(&job->command, "%.*s", (int)length, job->path);

    SB_CLEANUP(bundle_close) bundle b = {job, &job->command, .files = json_object()};
    SB_TRY(command_draw(&b));
    SB_TRY(sb_atomic_file_open(&job->out.task, name, SB_ATOMIC_IS_FOLDER, &b.folder));
    SB_TRY(files_write(&b));
    SB_TRY(sb_export_stream(job, path_of(&b, STREAM_FILE)));
    SB_TRY(script_write(&b));
    SB_TRY(sb_export_command_check(job));
    return sb_atomic_file_publish(&b.folder);
}
