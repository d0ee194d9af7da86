/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A client of the QEMU guest agent, over a connected socket. It asks one thing at a time.
 *
 * The guest chooses every byte that comes back. So a reply is bounded in size, is parsed strictly,
 * and is never printed as it is. One thread at a time may use a client.
 */
#ifndef SB_MACHINE_EXEC_AGENT_H
#define SB_MACHINE_EXEC_AGENT_H

#include <jansson.h>

#include "process/task.h"
#include "util/buffer.h"

#define SB_AGENT_DATA_BYTES_MAX (2 * SB_MIB) /* that a reply is sure to have room for */

typedef struct sb_agent {
    int fd;
    const sb_task *task;
    uint64_t deadline_ns;
    /* Called often during a wait, unless it is NULL. A result other than 0 ends the wait. */
    int (*watch)(void *opaque);
    void *opaque;

    bool has_answered;
    sb_buffer input;
} sb_agent;

void sb_agent_close(sb_agent *agent);

/* Waits until the agent answers, and drops what it still had to say to an earlier client. */
int sb_agent_sync(sb_agent *agent);

/* Sleeps until `fd`, unless it is -1, can be read. Fails like any other wait. */
int sb_agent_rest(sb_agent *agent, int fd, uint64_t duration_ns);

/* Takes `argv` over; it is NULL if it could not be made. `input` is all of the standard input. */
int sb_agent_spawn(sb_agent *agent, json_t *argv, sb_bytes input, bool captures, json_int_t *pid);

typedef struct sb_guest_exit {
    bool has_exited;
    int status;       /* as a shell gives it */
    sb_buffer output; /* if it was captured; the caller frees it */
} sb_guest_exit;

/* The agent forgets a process once it has told of its exit. */
int sb_agent_poll(sb_agent *agent, json_int_t pid, sb_guest_exit *result);

#endif
