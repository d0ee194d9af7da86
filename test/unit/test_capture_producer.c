/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
/* The producer's life: timing, requests, failures and closing. */
#include "support/guest.h"

static const fault_rule failed_writes = {.kinds = FAULT_BLOB_WRITE, .code = -ENOSPC};
static const fault_rule held_writes = {.kinds = FAULT_BLOB_WRITE, .action = FAULT_HOLD};

static int set_up(void **state)
{
    guest *vm = guest_new(guest_store_open(NULL), (guest_options){0});
    guest_write(vm, 0, 1000);
    assert_ok(guest_produce(vm, "vm", (sbckpt_producer_options){0}));
    *state = vm;
    return 0;
}

static int tear_down(void **state)
{
    guest_finish(*state);
    return 0;
}

static void assert_resolves(const guest *vm, const char *id, const char *expected)
{
    char resolved[SBCKPT_ID_BYTES];
    assert_ok(sbckpt_snapshot_resolve(vm->home->store, id, resolved, &test_error));
    assert_string_equal(resolved, expected);
}

static void capture_change(guest *vm, guest_save *save, uint64_t first_page)
{
    guest_write(vm, first_page, 300);
    guest_save_start(vm, save, SBCKPT_SAVE_NOW, NULL);
    assert_eventually(save->captures > 0);
}

static void failed_checkpoints_hand_on_their_pages(void **state)
{
    guest *vm = *state;
    guest_checkpoint(vm);
    faults_set(vm->home->faults, &held_writes);
    guest_save saves[3];
    for (size_t i = 0; i < SB_COUNT(saves); i++)
        capture_change(vm, &saves[i], 2000 * i);
    assert_true(faults_wait_held(vm->home->faults, 1));
    assert_int_equal(guest_status(vm).backlog, 3);
    faults_release(vm->home->faults, -ENOSPC);
    for (size_t i = 0; i < SB_COUNT(saves); i++)
        assert_int_not_equal(guest_save_wait(&saves[i]), 0);
    assert_int_equal(vm->failures, 3);

    guest_checkpoint(vm);
    assert_resolves(vm, "vm@latest", "vm@5");
    assert_int_equal(guest_checkpoint(vm).dirty_pages, 0);
}

static void a_failed_first_checkpoint_is_taken_whole_again(void **state)
{
    guest *vm = *state;
    faults_set(vm->home->faults, &failed_writes);
    guest_save save;
    guest_save_start(vm, &save, SBCKPT_SAVE_NOW, NULL);
    assert_int_equal(guest_save_wait(&save), -ENOSPC);
    faults_set(vm->home->faults, NULL);
    guest_checkpoint(vm);
}

static void a_pause_that_is_put_off_is_tried_again(void **state)
{
    guest *vm = *state;
    vm->pause_refusal = -EAGAIN;
    vm->refusals_left = 5;
    guest_run(vm, 2000);
    guest_checkpoint(vm);
    assert_int_equal(vm->refusals_left, 0);
    assert_int_equal(vm->begins, 1);
}

static void a_refusal_gives_its_cause_and_loses_nothing(void **state)
{
    guest *vm = *state;
    guest_checkpoint(vm);
    vm->pause_refusal = -EPERM;
    vm->refusals_left = 1;
    guest_save save;
    capture_change(vm, &save, 3000);
    assert_fails(guest_save_wait(&save), -EPERM, "a device says no");
    assert_string_equal(save.id, "");
    guest_checkpoint(vm);
    assert_resolves(vm, "vm@latest", "vm@2");
}

static void timed_checkpoints_follow_the_interval_and_skip_a_stopped_guest(void **state)
{
    guest *vm = *state;
    guest_run(vm, 2000);
    sbckpt_producer_set_interval(vm->producer, 20 * SB_MILLISECOND);
    assert_eventually(vm->stables >= 3);
    vm->is_stopped = true;
    unsigned begins = vm->begins;
    assert_eventually(vm->begins > begins + 1);
    unsigned pauses = vm->pauses;
    assert_eventually(vm->begins > begins + 4);
    assert_int_equal(vm->pauses, pauses);
    assert_int_equal(vm->failures, 0);
    guest_checkpoint(vm);
    guest_verify(vm, "vm@2");
}

static void a_frozen_store_lengthens_the_interval_and_then_it_catches_up(void **state)
{
    guest *vm = *state;
    vm->keeps_no_copies = true;
    guest_run(vm, 200);
    faults_set(vm->home->faults, &held_writes);
    sbckpt_producer_set_interval(vm->producer, 20 * SB_MILLISECOND);
    assert_eventually(guest_store_warned(vm->home, "further apart than the interval of 0.02 s"));
    assert_true(guest_status(vm).throttled);
    assert_int_equal(vm->stables, 0);

    unsigned pauses = vm->pauses;
    faults_release(vm->home->faults, 0);
    assert_eventually(vm->stables > pauses);
    assert_int_equal(vm->failures, 0);
}

static void a_checkpoint_can_be_tagged(void **state)
{
    guest *vm = *state;
    guest_save save;
    guest_save_start(vm, &save, SBCKPT_SAVE_NOW, "booted");
    assert_ok(guest_save_wait(&save));
    assert_resolves(vm, "vm@booted", save.id);
    assert_fails(sbckpt_producer_save(vm->producer, &SBCKPT_INIT(sbckpt_save_options, .tag = "7"),
                                      &test_error),
                 -EINVAL, "7");
}

static void another_process_can_ask_for_a_checkpoint_and_a_stop(void **state)
{
    guest *vm = *state;
    guest_store *elsewhere = guest_store_open(vm->home);
    char id[SBCKPT_ID_BYTES];
    guest_run(vm, 2000);
    assert_ok(sbckpt_series_request(elsewhere->store, "vm", false, id, &test_error));
    assert_eventually(vm->stables == 1);
    guest_verify(vm, id);
    assert_false(vm->is_stopped);

    assert_ok(sbckpt_series_request(elsewhere->store, "vm", true, id, &test_error));
    assert_eventually(vm->swap_outs == 1);
    assert_true(vm->is_stopped);
    guest_verify(vm, id);
    assert_memory_equal(vm->copies[2], vm->shadow, GUEST_ALL_PAGES * SB_PAGE);
    guest_store_close(elsewhere);
}

static void write_disk(guest *vm, const char *text)
{
    struct iovec vector = {(void *)text, strlen(text) + 1};
    assert_ok(sbckpt_disk_write(vm->disk, 8192, &vector, 1, NULL, NULL, &test_error));
}

/* Also checks that the snapshot is `final`, and so has one volume, or that it is not. */
static void assert_disk(const guest *vm, const char *id, const char *text, bool final)
{
    sbckpt_snapshot *snapshot;
    const sbckpt_volume *volume;
    char stored[32];
    assert_ok(sbckpt_snapshot_open(vm->home->store, id, &snapshot, &test_error));
    assert_ok(sbckpt_snapshot_find_disk(snapshot, "disk0", &volume, &test_error));
    assert_ok(sbckpt_volume_read(volume, 8192, stored, sizeof(stored), &test_error));
    assert_string_equal(stored, text);
    assert_int_equal(sbckpt_snapshot_get_info(snapshot)->final, final);
    assert_int_equal(sbckpt_snapshot_volume_at(snapshot, 1) == NULL, final);
    sbckpt_snapshot_close(snapshot);
}

static void write_disk_late(guest *vm)
{
    write_disk(vm, "after the pause");
}

static void disks_are_cut_in_the_pause_and_kept_at_power_off(void **state)
{
    guest *vm = *state;
    assert_ok(sbckpt_disk_create(vm->home->store, "base", NULL, SB_MIB, NULL, &test_error));
    assert_ok(sbckpt_disk_open(vm->home->store, "base@1", NULL, &vm->disk, &test_error));
    write_disk(vm, "before the pause");
    vm->after_pause = write_disk_late;
    guest_checkpoint(vm);
    assert_disk(vm, "vm@1", "before the pause", false);

    guest_save save;
    guest_save_start(vm, &save, SBCKPT_SAVE_FINAL, NULL);
    assert_ok(guest_save_wait(&save));
    assert_disk(vm, "vm@2", "after the pause", true);
    guest_checkpoint(vm); /* of a guest that was started again */

    write_disk(vm, "results");
    guest_save_start(vm, &save, SBCKPT_SAVE_FINAL, NULL);
    assert_ok(guest_close_producer(vm));
    assert_disk(vm, "vm@4", "results", true);
}

static void count_call(void *calls)
{
    (*(atomic_uint *)calls)++;
}

static void stopping_finishes_what_was_captured_and_cancels_the_rest(void **state)
{
    guest *vm = *state;
    faults_set(vm->home->faults, &held_writes);
    guest_save captured, waiting;
    capture_change(vm, &captured, 0);
    vm->pause_refusal = -EAGAIN;
    vm->refusals_left = INT32_MAX;
    guest_save_start(vm, &waiting, SBCKPT_SAVE_NOW, NULL);

    atomic_uint stops = 0;
    sbckpt_producer_stop(vm->producer, count_call, &stops);
    assert_fails(guest_save_wait(&waiting), -ECANCELED, "closing");
    assert_fails(sbckpt_producer_save(vm->producer, NULL, &test_error), -ESHUTDOWN, "closing");
    assert_int_equal(stops, 0);
    faults_release(vm->home->faults, 0);
    assert_ok(guest_close_producer(vm));
    assert_int_equal(stops, 1);
    guest_verify(vm, captured.id);
}

static void closing_reports_a_checkpoint_that_was_lost(void **state)
{
    guest *vm = *state;
    faults_set(vm->home->faults, &held_writes);
    guest_save save;
    capture_change(vm, &save, 0);
    assert_true(faults_wait_held(vm->home->faults, 1));
    faults_release(vm->home->faults, -ENOSPC);
    assert_fails(guest_close_producer(vm), -ENOSPC, "vm@1 was not saved");
}

static void two_runs_mix_only_on_purpose(void **state)
{
    guest *vm = *state;
    guest_checkpoint(vm);
    guest_checkpoint(vm);
    assert_ok(guest_close_producer(vm));
    assert_fails(guest_produce(vm, "vm", (sbckpt_producer_options){0}), -EEXIST, "append=on");

    guest *older = guest_new(vm->home, (guest_options){0});
    assert_ok(guest_restore(older, vm, "vm@1", SBCKPT_LOAD_LAZY));
    assert_fails(guest_produce(older, "vm", (sbckpt_producer_options){0}), -EEXIST, "append=on");
    guest_free(older);

    guest *newest = guest_new(vm->home, (guest_options){0});
    assert_ok(guest_restore(newest, vm, "vm@2", SBCKPT_LOAD_LAZY));
    assert_ok(guest_produce(newest, "vm", (sbckpt_producer_options){0}));
    guest_write(newest, 5000, 10);
    guest_checkpoint(newest);
    guest_free(newest);

    assert_ok(guest_produce(vm, "vm", (sbckpt_producer_options){.append = true}));
    guest_checkpoint(vm);
    assert_resolves(vm, "vm@latest", "vm@4");
}

static void too_little_memory_is_refused(void **state)
{
    guest *vm = *state;
    assert_ok(guest_close_producer(vm));
    assert_fails(guest_produce(vm, "vm", (sbckpt_producer_options){.memory_bytes = SB_MIB}),
                 -EINVAL, "at least 32M");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(failed_checkpoints_hand_on_their_pages),
        TEST(a_failed_first_checkpoint_is_taken_whole_again),
        TEST(a_pause_that_is_put_off_is_tried_again),
        TEST(a_refusal_gives_its_cause_and_loses_nothing),
        TEST(timed_checkpoints_follow_the_interval_and_skip_a_stopped_guest),
        TEST(a_frozen_store_lengthens_the_interval_and_then_it_catches_up),
        TEST(a_checkpoint_can_be_tagged),
        TEST(another_process_can_ask_for_a_checkpoint_and_a_stop),
        TEST(disks_are_cut_in_the_pause_and_kept_at_power_off),
        TEST(stopping_finishes_what_was_captured_and_cancels_the_rest),
        TEST(closing_reports_a_checkpoint_that_was_lost),
        TEST(two_runs_mix_only_on_purpose),
        TEST(too_little_memory_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
