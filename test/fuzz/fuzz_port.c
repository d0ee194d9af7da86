/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Each input is what a guest writes to its port, in pieces that each follow a byte
 * with their length and the host's next move. It is also tried as a saved state.
 */
#include "fuzz.h"

#define LENGTH_BITS 5

static bool is_saving;

static bool save(void *opaque, sbckpt_save_kind kind)
{
    (void)opaque;
    assert(!is_saving && (kind == SBCKPT_SAVE_NOW || kind == SBCKPT_SAVE_DISKS));
    return is_saving = true;
}

static void restore(sbckpt_port *port, const char *origin)
{
    uint8_t state[SBCKPT_PORT_STATE_BYTES];
    sbckpt_port_store(port, state);
    fuzz_must(sbckpt_port_load(port, state, origin, NULL), NULL);
    is_saving = false;
}

static void host_move(sbckpt_port *port, unsigned move)
{
    char longest[SBCKPT_ID_BYTES] = "";
    memset(longest, 'x', sizeof(longest) - 1);
    if (move == 0) {
        sbckpt_port_sent(port, SIZE_MAX);
    } else if (move == 1) {
        sbckpt_port_sent(port, 1);
    } else if (move == 2) {
        sbckpt_port_hang_up(port);
    } else if (move <= 4) {
        restore(port, move == 3 ? longest : NULL);
    } else if (is_saving && move == 5) {
        sbckpt_port_captured(port, longest);
    } else if (is_saving) {
        is_saving = false;
        sbckpt_port_settled(port, move == 6);
    }
}

static void conversation_try(sbckpt_port *port, sb_cursor cursor)
{
    while (cursor.left > 0) {
        unsigned step = (unsigned)sb_cursor_fixed(&cursor, 1);
        size_t length = sb_min(step % (1U << LENGTH_BITS), cursor.left);
        bool was_busy = sbckpt_port_is_busy(port);
        size_t taken = sbckpt_port_receive(port, cursor.data, length);
        assert(taken <= length && (taken == 0) == (was_busy || length == 0));
        sb_cursor_take(&cursor, taken);
        host_move(port, step >> LENGTH_BITS);

        /* A reply is one line, and a request that has none yet is going to get one. */
        const char *reply = sbckpt_port_get_reply(port);
        assert(*reply ? strchr(reply, '\n') == reply + strlen(reply) - 1
                      : is_saving || !sbckpt_port_is_busy(port));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    sbckpt_port *port;
    fuzz_must(sbckpt_port_new(&SBCKPT_INIT(sbckpt_port_options, .save = save), &port, NULL), NULL);
    is_saving = false;
    conversation_try(port, sb_cursor_over((sb_bytes){data, length}));

    uint8_t state[SBCKPT_PORT_STATE_BYTES] = {0};
    memcpy(state, data, sb_min(length, sizeof(state)));
    if (sbckpt_port_load(port, state, "s@1", NULL) == 0) {
        is_saving = false;
        sbckpt_port_sent(port, SIZE_MAX);
        sbckpt_port_receive(port, " \n", 2);
    }
    sbckpt_port_free(port);
    return 0;
}

void fuzz_make_seeds(void)
{
    static const char *const lines[] = {"checkpoint\n", "disks nowait\n", "wait\n", "status\n"};
    for (unsigned move = 0; move < 8; move++) {
        SB_AUTO_BUFFER sb_buffer input = {0};
        for (size_t i = 0; i < SB_COUNT(lines); i++) {
            sb_buffer_put_fixed(&input, move << LENGTH_BITS | strlen(lines[i]), 1);
            sb_buffer_put(&input, lines[i], strlen(lines[i]));
            sb_buffer_put_fixed(&input, 0, 1);
        }
        fuzz_seed(sb_buffer_bytes(&input));
    }
}
