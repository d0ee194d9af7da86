/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Runs one command in a guest, with its standard streams.
 *
 * By itself, the agent gives a process all of its input at the start, and hands back at most 16 MiB
 * of its output at the end. Nor can it read a pipe without losing data. So the command's streams
 * are FIFOs, and short-lived processes carry one piece each to or from those. That takes no space
 * in the guest, and a command that writes faster than the host reads just waits.
 */
#ifndef SB_MACHINE_EXEC_COMMAND_H
#define SB_MACHINE_EXEC_COMMAND_H

#include "machine/exec/agent.h"

/* Fails unless the agent can be given this command. */
int sb_guest_command_check(const sb_task *task, char *const *command);

/* With `cleans_up`, it leaves no file behind, nor the command if that has not ended. */
int sb_guest_command_run(sb_agent *agent, const sbckpt_exec_options *options, bool cleans_up,
                         int *exit_status);

#endif
