/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * A port's state is its format, whether a request is open, the length of the line so
 * far, that line, and the unsent reply, each in a field of fixed size. The snapshot
 * that holds it has the checksum.
 */
#include "port/port.h"

#include <stdio.h>

#include "util/error.h"

#define FORMAT 1

enum {
    AT_FORMAT,
    AT_IS_OPEN,
    AT_LINE_LENGTH,
    AT_LINE,
    AT_REPLY = AT_LINE + SB_PORT_LINE_BYTES,
    AT_END = AT_REPLY + SB_PORT_REPLY_BYTES,
};

_Static_assert(AT_END <= SBCKPT_PORT_STATE_BYTES, "the state fits");

void sbckpt_port_store(const sbckpt_port *port, uint8_t state[SBCKPT_PORT_STATE_BYTES])
{
    memset(state, 0, SBCKPT_PORT_STATE_BYTES);
    state[AT_FORMAT] = FORMAT;
    state[AT_IS_OPEN] = port->wait != SB_PORT_WAIT_NONE;
    state[AT_LINE_LENGTH] = (uint8_t)port->line_length;
    memcpy(state + AT_LINE, port->line, port->line_length);
    memcpy(state + AT_REPLY, port->reply, strlen(port->reply));
}

int sbckpt_port_load(sbckpt_port *port, const uint8_t state[SBCKPT_PORT_STATE_BYTES],
                     const char *origin, sbckpt_error *error)
{
    if (state[AT_FORMAT] != FORMAT)
        return sb_fail(error, -ENOTSUP, "the guest's port is saved in format %u; upgrade sbckpt",
                       state[AT_FORMAT]);
    if (state[AT_LINE_LENGTH] > SB_PORT_LINE_BYTES || state[AT_END - 1] != '\0')
        return sb_fail(error, -EBADMSG, "the saved state of the guest's port is malformed");

    port->line_length = state[AT_LINE_LENGTH];
    memcpy(port->line, state + AT_LINE, sizeof(port->line));
    memcpy(port->reply, state + AT_REPLY, sizeof(port->reply));
    snprintf(port->id, sizeof(port->id), "%s", origin ? origin : "");
    port->is_restored = origin != NULL;
    port->wait = SB_PORT_WAIT_NONE;
    if (origin)
        port->fate = SB_PORT_FATE_STABLE;
    else
        port->fate = state[AT_IS_OPEN] ? SB_PORT_FATE_FAILED : SB_PORT_FATE_NONE;
    if (state[AT_IS_OPEN])
        sb_port_conclude(port);
    return 0;
}
