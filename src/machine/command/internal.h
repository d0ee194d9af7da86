/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What the parts of a command share with each other and the exports. command.h has the rules. */
#ifndef SB_MACHINE_COMMAND_INTERNAL_H
#define SB_MACHINE_COMMAND_INTERNAL_H

#include "machine/command/command.h"

/* command.c */

/* Doubles commas. */
const char *sb_command_escape(sb_command *command, const char *text);
void sb_command_add_flag(sb_command *command, const char *flag);

/* Puts an option's value together, member by member. The option is added only if it has any. */
__attribute__((format(printf, 2, 3))) void sb_command_put(sb_command *command, const char *format,
                                                          ...);
void sb_command_end(sb_command *command, const char *option);

/* Fails the command, because `what` in the description makes no sense. */
void sb_command_malformed(sb_command *command, const char *what);

/*
 * Returns `text` if it is a word: it has nothing in it that QEMU, a path or a terminal gives a
 * meaning to. Otherwise, and for NULL, the command fails and this returns "". Every text of the
 * description must pass here, or be escaped, or be a whole argument.
 */
const char *sb_command_word(sb_command *command, const char *text, const char *what);

/* A flag, a number or a word. */
const char *sb_command_value(sb_command *command, const sbckpt_value *value);

/* user.c: what the user's arguments say. `option` has one dash. */

/* The value of the `nth` such option, from 0, or NULL. */
const char *sb_command_user_value(const sb_command *command, const char *option, size_t nth);
void sb_command_user_add(sb_command *command, const char *option, const char *value);
void sb_command_user_replace(sb_command *command, const char *option, size_t nth,
                             const char *new_option, const char *new_value);

/* What `key` is set to in "a=b,c=d" or in JSON, or NULL. A first bare value is `implied`'s. */
const char *sb_command_option_get(sb_command *command, const char *value, const char *key,
                                  const char *implied);
const char *sb_command_option_without(sb_command *command, const char *value, const char *key);

/* Whether some such option sets `key` to `value`, or to anything if that is NULL. */
bool sb_command_user_sets(sb_command *command, const char *option, const char *key,
                          const char *value);

/* The parts of the command. */

void sb_command_add_cpu(sb_command *command);
void sb_command_add_memory(sb_command *command);
void sb_command_add_drives(sb_command *command);
void sb_command_add_devices(sb_command *command);
void sb_command_add_boot_files(sb_command *command);
const char *sb_command_cpu_model(sb_command *command);

/* The drive's volume. The command fails unless it is the drive's own, and the checkpoint has it. */
const char *sb_command_drive_volume(sb_command *command, const sbckpt_drive *drive);

/* The options of a raw node that shows the drive's window: ",offset=…,size=…", or nothing. */
const char *sb_command_drive_window(sb_command *command, const sbckpt_drive *drive);

/* Where a dry run looks for swtpm, unless the user gives that character device or a -tpmdev. */
#define SB_TPM_CHARDEV "sbckpt-tpm"
#define SB_TPM_SOCKET "swtpm.sock"
bool sb_command_needs_swtpm(sb_command *command);

/* The option that makes swtpm the machine's kind of TPM, or NULL if it needs none. */
static inline const char *sb_command_swtpm_version(const sb_command *command)
{
    return strcmp(command->machine->tpm, "1.2") == 0 ? NULL : "--tpm2";
}

bool sb_device_is_agent_port(const sbckpt_device *device);
bool sb_device_is_first_serial(const sbckpt_device *device);

/* The number of a property, or 0 if it is absent. */
static inline uint64_t sb_value_number(const sbckpt_value *values, const char *name)
{
    const sbckpt_value *value = sbckpt_value_find(values, name);
    return value ? value->number : 0;
}

#endif
