/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What a guest may say over its port, and what it is told. */
#include "support/test.h"
#include "util/thread.h"

static struct {
    unsigned count;
    sbckpt_save_kind kind;
    bool is_refused;
} saves;

static bool save(void *opaque, sbckpt_save_kind kind)
{
    (void)opaque;
    saves.count += !saves.is_refused;
    saves.kind = kind;
    return !saves.is_refused;
}

static sbckpt_port *port_new(uint64_t min_interval_ns)
{
    sbckpt_port *port;
    saves.count = 0;
    saves.is_refused = false;
    assert_ok(sbckpt_port_new(
        &SBCKPT_INIT(sbckpt_port_options, .min_interval_ns = min_interval_ns, .save = save), &port,
        &test_error));
    return port;
}

static void say(sbckpt_port *port, const char *text)
{
    assert_int_equal(sbckpt_port_receive(port, text, strlen(text)), strlen(text));
}

static void hear(sbckpt_port *port, const char *start)
{
    const char *reply = sbckpt_port_get_reply(port);
    if (!sb_has_prefix(reply, start))
        fail_msg("the reply is \"%s\", not \"%s\"", reply, start);
    sbckpt_port_sent(port, strlen(reply));
    assert_false(sbckpt_port_is_busy(port));
}

static void assert_silent(const sbckpt_port *port)
{
    assert_string_equal(sbckpt_port_get_reply(port), "");
}

/* Frees the original. */
static sbckpt_port *port_restore(sbckpt_port *original, const char *origin)
{
    uint8_t state[SBCKPT_PORT_STATE_BYTES];
    sbckpt_port_store(original, state);
    sbckpt_port_free(original);
    sbckpt_port *port = port_new(0);
    assert_ok(sbckpt_port_load(port, state, origin, &test_error));
    return port;
}

static void a_request_is_answered_when_stable_or_if_asked_when_captured(void **state)
{
    (void)state;
    sbckpt_port *port = port_new(0);
    say(port, "wait\n");
    hear(port, "ok - none original\n");
    say(port, " check");
    say(port, "point\t\r\n");
    assert_int_equal(saves.kind, SBCKPT_SAVE_NOW);
    sbckpt_port_captured(port, "s@1");
    assert_silent(port);
    assert_int_equal(sbckpt_port_receive(port, "status\n", 7), 0);
    sbckpt_port_settled(port, true);
    sbckpt_port_sent(port, 3);
    hear(port, "s@1 stable original\n");

    assert_int_equal(sbckpt_port_receive(port, "disks nowait\nwait\n", 18), 13);
    assert_int_equal(saves.kind, SBCKPT_SAVE_DISKS);
    sbckpt_port_captured(port, "s@2");
    hear(port, "ok s@2 pending original\n");
    say(port, "wait\n");
    assert_silent(port);
    sbckpt_port_settled(port, false);
    hear(port, "error failed ");
    say(port, "status\n");
    hear(port, "ok s@2 failed original\n");

    say(port, "checkpoint nowait\n");
    sbckpt_port_settled(port, false);
    hear(port, "error failed ");
    sbckpt_port_free(port);
}

static void nothing_else_is_a_request(void **state)
{
    (void)state;
    static const char *const lines[] = {
        "checkpoint other\n", "checkpoint nowait x\n", "status nowait\n",
        "wait nowait\n",      "Checkpoint\n",          "checkpoints\n",
    };
    sbckpt_port *port = port_new(0);
    for (size_t i = 0; i < SB_COUNT(lines); i++) {
        say(port, lines[i]);
        hear(port, "error invalid ");
    }
    assert_int_equal(sbckpt_port_receive(port, "checkpoint\0\n", 12), 12);
    hear(port, "error invalid ");
    say(port, "checkpoint");
    for (int i = 0; i < 1000; i++)
        say(port, " ");
    say(port, "\n");
    hear(port, "error invalid ");
    say(port, " \r\n");
    assert_false(sbckpt_port_is_busy(port));
    assert_int_equal(saves.count, 0);
    sbckpt_port_free(port);
}

static void neither_hanging_up_nor_failing_gets_round_the_limits(void **state)
{
    (void)state;
    sbckpt_port *port = port_new(UINT64_MAX);
    saves.is_refused = true;
    say(port, "checkpoint\n");
    hear(port, "error unavailable ");
    saves.is_refused = false;
    say(port, "checkpoint\n");
    sbckpt_port_hang_up(port);
    say(port, "disks\n");
    hear(port, "error later the last snapshot is not stable");
    sbckpt_port_settled(port, false);
    assert_silent(port);
    say(port, "disks\n");
    hear(port, "error later the next snapshot is allowed in");
    assert_int_equal(saves.count, 1);
    sbckpt_port_free(port);

    port = port_new(SB_MILLISECOND);
    for (unsigned count = 1; count <= 2; count++) {
        say(port, "checkpoint\n");
        assert_int_equal(saves.count, count);
        sbckpt_port_settled(port, false);
        sbckpt_port_hang_up(port);
        usleep(1000);
    }
    sbckpt_port_free(port);
}

static void a_restored_guest_is_told_so_wherever_the_conversation_stood(void **state)
{
    (void)state;
    sbckpt_port *port = port_new(0);
    say(port, "checkpoint\n");
    port = port_restore(port, "s@1");
    hear(port, "ok s@1 stable restored\n");
    assert_int_equal(saves.count, 0);

    say(port, "sta");
    port = port_restore(port, "s@2");
    assert_silent(port);
    say(port, "tus\n");
    sbckpt_port_sent(port, 3);
    port = port_restore(port, "s@3");
    hear(port, "s@2 stable restored\n");

    say(port, "checkpoint nowait\n");
    sbckpt_port_captured(port, "t@1");
    hear(port, "ok t@1 pending original\n");
    say(port, "wait\n");
    port = port_restore(port, NULL);
    hear(port, "error failed ");

    uint8_t newer[SBCKPT_PORT_STATE_BYTES] = {2};
    assert_fails(sbckpt_port_load(port, newer, NULL, &test_error), -ENOTSUP, "format 2");
    sbckpt_port_free(port);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_is_answered_when_stable_or_if_asked_when_captured),
        cmocka_unit_test(nothing_else_is_a_request),
        cmocka_unit_test(neither_hanging_up_nor_failing_gets_round_the_limits),
        cmocka_unit_test(a_restored_guest_is_told_so_wherever_the_conversation_stood),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
