/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Draws up the command line that makes QEMU build a checkpoint's machine, from the checkpoint's
 * description and from the user's own arguments. What the user gives takes the place of ours.
 *
 * The description is hostile. Only sbckpt_is_allowed() says which of its names may reach the
 * command line, and no path, script or socket of the host ever comes from it.
 *
 * A command keeps its first error, and whatever fails yields a harmless value. So the code that
 * draws one up reads straight through, and its caller looks once, at the end.
 *
 * A command owns its files and every string that these functions return, until it is closed. One
 * thread at a time may use it.
 */
#ifndef SB_MACHINE_COMMAND_COMMAND_H
#define SB_MACHINE_COMMAND_COMMAND_H

#include <jansson.h>

#include "util/buffer.h"
#include "util/error.h"

#define SB_COMMAND_FILES_MAX 9

/* A file that QEMU opens, which has no name and so ends with its last user. */
typedef struct sb_private_file {
    int fd;                        /* -1 in a dry run */
    const sbckpt_volume *contents; /* NULL if it stays blank */
} sb_private_file;

typedef struct sb_command {
    /* The caller may set these before it calls sb_command_add_machine(). */
    const char *store_options; /* ",store=…", for whatever in QEMU opens the store */
    bool dry_run;              /* no file is made, and each goes by its name */
    bool has_own_icount;       /* the caller adds one, so it runs under TCG */
    const char *file_folder;   /* in a dry run, what goes before the name of each file */
    /*
     * For a caller that gives QEMU every drive, and some devices, by other means. It is shown the
     * options of each device but its back ends, may change them, and says whether it takes it.
     */
    bool (*takes_device)(struct sb_command *command, const sbckpt_device *device, json_t *options);
    size_t taken_networks; /* how many user networks the devices that it has taken bring */
    bool is_unpatched;     /* QEMU has none of sbckpt's devices */

    sbckpt_snapshot *checkpoint;
    const char *id;
    sbckpt_machine *machine; /* NULL if the description could not be read */
    json_t *arguments;       /* ours, as strings */
    json_t *user;            /* the user's arguments, which follow ours */
    json_t *texts;           /* every string that has been lent */
    sb_buffer members;       /* of the option that is being put together */
    sb_private_file files[SB_COMMAND_FILES_MAX];
    size_t file_count;
    sbckpt_error error;
} sb_command;

/* Borrows `checkpoint`, and reads its description. Close the command even if that has failed. */
void sb_command_open(sb_command *command, sbckpt_snapshot *checkpoint, size_t user_count,
                     char *const *user_arguments);
void sb_command_close(sb_command *command);

__attribute__((format(printf, 3, 4))) void sb_command_fail(sb_command *command, int code,
                                                           const char *format, ...);
void sb_command_fail_memory(sb_command *command);

__attribute__((format(printf, 2, 3))) const char *sb_command_text(sb_command *command,
                                                                  const char *format, ...);
/* ",KEY=VALUE", with commas doubled; or nothing if `value` is NULL. */
const char *sb_command_member(sb_command *command, const char *key, const char *value);

__attribute__((format(printf, 3, 4))) void sb_command_add(sb_command *command, const char *option,
                                                          const char *format, ...);

#define SB_AGENT_CHARDEV "sbckpt-agent"

/*
 * Has the guest agent's channel lead to a socket that QEMU inherits; fails if the machine has none.
 * Call it before adding the machine.
 */
void sb_command_connect_agent(sb_command *command, int fd);

/* Adds every argument that builds the machine, but nothing that loads the checkpoint into it. */
void sb_command_add_machine(sb_command *command);

/* The shift= of the checkpoint's -icount. The command fails if it had none. */
const char *sb_command_icount_shift(sb_command *command);

/* Whether the user gave `option`, which is spelled here with one dash. */
bool sb_command_user_has(const sb_command *command, const char *option);

bool sb_command_user_wants_kvm(sb_command *command);

/* Returns the path by which QEMU opens a new private file. It must inherit the descriptor. */
const char *sb_command_file_new(sb_command *command, const char *name, uint64_t size_bytes,
                                const sbckpt_volume *contents);
/* Reads the contents of the files from the store, which may be done while QEMU starts. */
void sb_command_files_fill(sb_command *command);

#endif
