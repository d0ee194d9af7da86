/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
/* Restoring RAM, and capturing a guest that is still loading. */
#include <sys/prctl.h>

#include "ram/pager.h"
#include "support/guest.h"

#define DATA_PAGES 6000 /* the rest of the main block is holes */
#define NOBODY 65534

static const fault_rule held_reads = {.kinds = FAULT_BLOB_READ, .action = FAULT_HOLD};

static guest *source; /* it took vm@1 */

static int take_checkpoint(void **state)
{
    (void)state;
    source = guest_new(guest_store_open(NULL), (guest_options){0});
    guest_write(source, 0, DATA_PAGES);
    guest_write(source, GUEST_PAGES, 2);
    assert_ok(guest_produce(source, "vm", (sbckpt_producer_options){0}));
    guest_checkpoint(source);
    return guest_close_producer(source);
}

static int drop_checkpoint(void **state)
{
    (void)state;
    guest_finish(source);
    return 0;
}

/* Its RAM is strewn with what a restore must get rid of. */
static guest *consumer_new(guest_options options)
{
    guest *vm = guest_new(guest_store_open(source->home), options);
    for (uint64_t page = GUEST_ALL_PAGES - 1; page > 10; page -= 11)
        guest_write(vm, page, 1);
    return vm;
}

static guest *restore(guest_options options, sbckpt_load load)
{
    guest *vm = consumer_new(options);
    assert_ok(guest_restore(vm, source, "vm@1", load));
    return vm;
}

typedef struct reader {
    guest *vm;
    uint64_t page;
    pthread_t thread;
    atomic_bool is_done, was_right;
} reader;

static void *read_page(void *opaque)
{
    reader *self = opaque;
    self->was_right = guest_reads_right(self->vm, self->page, 1);
    self->is_done = true;
    return NULL;
}

static void reader_start(reader *self, guest *vm, uint64_t page)
{
    *self = (reader){vm, page};
    assert_ok(sb_thread_start(&self->thread, "reader", read_page, self, &test_error));
}

static bool reader_join(reader *self)
{
    pthread_join(self->thread, NULL);
    return self->was_right;
}

static void lazy_loads_little_more_than_is_touched(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_AUTO);
    assert_int_equal(guest_paging(vm).load, SBCKPT_LOAD_LAZY);
    assert_int_equal(guest_paging(vm).loaded_pages, 2); /* the small block */
    assert_int_equal(guest_paging(vm).absent_pages, GUEST_PAGES);
    for (uint64_t page = 7; page < DATA_PAGES; page += 100)
        assert_true(guest_reads_right(vm, page, 1));
    assert_in_range(guest_paging(vm).loaded_pages, 59, 2 + 4 * 60);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    assert_eventually(guest_paging(vm).loaded_pages == DATA_PAGES + 2);
    assert_int_equal(guest_paging(vm).absent_pages, 0);
    guest_finish(vm);
}

static void sweeps_are_read_ahead_in_both_directions(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    assert_true(guest_reads_right(vm, 0, 2048));
    for (uint64_t page = 5119; page >= 3072; page--)
        assert_true(guest_reads_right(vm, page, 1));
    assert_in_range(guest_paging(vm).store_faults, 1, 4096 / 32);
    assert_in_range(guest_paging(vm).loaded_pages, 4000, 4096 + 2 * 64);
    guest_finish(vm);
}

static void holes_need_no_store_and_few_faults(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    assert_true(guest_reads_right(vm, DATA_PAGES - 1, 1));
    assert_true(guest_reads_right(vm, GUEST_PAGES - 1, 1)); /* the tree is now cached */
    faults_set(vm->home->faults, &held_reads);
    assert_true(guest_reads_right(vm, DATA_PAGES, GUEST_PAGES - DATA_PAGES));
    assert_in_range(guest_paging(vm).faults, 1, 32);
    guest_finish(vm);
}

static void background_loads_all_with_no_fault(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_BACKGROUND);
    assert_eventually(guest_paging(vm).prefetched_pages == DATA_PAGES &&
                      guest_paging(vm).absent_pages == 0);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    assert_int_equal(guest_paging(vm).store_faults, 0);
    guest_finish(vm);
}

static void a_later_restore_is_given_the_pages_that_this_one_waited_for(void **state)
{
    (void)state;
    for (int later = 0; later < 2; later++) {
        guest *vm = consumer_new((guest_options){0});
        unsetenv("SBCKPT_HINTS");
        assert_ok(guest_restore(vm, source, "vm@1", SBCKPT_LOAD_LAZY));
        assert_eventually(!later || guest_paging(vm).prefetched_pages == 50 * 4);
        for (uint64_t page = 0; page < 5000; page += 100)
            assert_true(guest_reads_right(vm, page, 1));
        assert_int_equal(guest_paging(vm).store_faults, later ? 0 : 50);
        assert_eventually(!sbckpt_pager_is_waiting(vm->pager));
        sbckpt_pager_save_hints(vm->pager);
        guest_finish(vm);
    }
}

static void a_fault_overtakes_a_prefetch_that_is_stuck(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    faults_set(vm->home->faults, &held_reads);
    sbckpt_pager_prefetch(vm->pager, guest_page(vm, 0), SIZE_MAX);
    assert_true(faults_wait_held(vm->home->faults, 1));
    faults_set(vm->home->faults, NULL);
    guest_write(vm, 5000, 1);
    guest_discard(vm, 10, 10);
    faults_release(vm->home->faults, 0);
    assert_eventually(guest_paging(vm).absent_pages == 0);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_finish(vm);
}

static void eager_loads_all_and_replaces_what_was_there(void **state)
{
    (void)state;
    for (int shared = 0; shared < 2; shared++) {
        guest *vm = restore((guest_options){.shared = shared},
                            shared ? SBCKPT_LOAD_AUTO : SBCKPT_LOAD_EAGER);
        assert_int_equal(guest_paging(vm).loaded_pages, DATA_PAGES + 2);
        assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
        assert_int_equal(guest_paging(vm).faults, 0);
        guest_finish(vm);
    }
}

static void a_file_of_its_own_is_loaded_lazily(void **state)
{
    (void)state;
    for (int shared = 0; shared < 2; shared++) {
        guest *vm = restore((guest_options){.shared = shared, .own_file = true}, SBCKPT_LOAD_AUTO);
        assert_int_equal(guest_paging(vm).absent_pages, GUEST_PAGES);
        assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
        guest_finish(vm);
    }
}

static void a_file_is_whole_before_another_process_gets_it(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){.shared = true, .own_file = true}, SBCKPT_LOAD_LAZY);
    sbckpt_pager_expose(vm->pager, vm->blocks[0].address);
    for (uint64_t page = 0; page < GUEST_PAGES; page++) {
        uint8_t data[SBCKPT_PAGE_BYTES];
        assert_int_equal(pread(vm->blocks[0].fd, data, SB_PAGE, (off_t)(page * SB_PAGE)), SB_PAGE);
        assert_memory_equal(data, vm->shadow + page * SB_PAGE, SB_PAGE);
    }
    assert_ok(guest_produce(vm, "exposed", (sbckpt_producer_options){0}));
    guest_checkpoint(vm);
    assert_false(guest_status(vm).copy_on_write);
    guest_finish(vm);
}

static void without_userfaultfd_auto_is_eager_and_lazy_is_refused(void **state)
{
    (void)state;
    guest *vm = consumer_new((guest_options){.no_userfaultfd = true});
    assert_fails(guest_restore(vm, source, "vm@1", SBCKPT_LOAD_LAZY), -EPERM, "load=eager");
    assert_ok(guest_restore(vm, source, "vm@1", SBCKPT_LOAD_AUTO));
    assert_true(guest_store_warned(vm->home, "loading all memory"));
    assert_int_equal(guest_paging(vm).load, SBCKPT_LOAD_EAGER);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_finish(vm);
}

/* Returns whether that user has all of userfaultfd, as on a host that allows it to everyone. */
static bool connect_as_nobody(guest *vm, int *result)
{
    uid_t user = geteuid();
    assert_int_equal(seteuid(user == 0 ? NOBODY : user), 0);
    *result = sb_pager_connect(vm->pager, &test_error);
    assert_int_equal(seteuid(user), 0);
    prctl(PR_SET_DUMPABLE, 1);
    return *result == 0 && !vm->pager->uffd.user_mode;
}

static void an_ordinary_user_is_lazy_in_user_mode_or_told_the_remedy(void **state)
{
    (void)state;
    int result;
    guest *vm = consumer_new((guest_options){0});
    if (!connect_as_nobody(vm, &result))
        assert_fails(result, -EPERM, "access to /dev/userfaultfd");
    guest_finish(vm);

    vm = consumer_new((guest_options){.allow_user_mode = true});
    bool is_privileged = connect_as_nobody(vm, &result);
    assert_ok(result);
    assert_ok(guest_restore(vm, source, "vm@1", SBCKPT_LOAD_LAZY));
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], guest_page(vm, 3000), 1), is_privileged ? 1 : -1);
    sbckpt_pager_touch(vm->pager, guest_page(vm, DATA_PAGES) - 1, 2);
    assert_int_equal(write(ends[1], guest_page(vm, DATA_PAGES) - 1, 2), 2);
    close(ends[0]);
    close(ends[1]);

    assert_ok(guest_produce(vm, "nobody", (sbckpt_producer_options){0}));
    guest_run(vm, GUEST_PAGES);
    guest_checkpoint(vm);
    assert_int_equal(guest_status(vm).copy_on_write, is_privileged);
    guest_finish(vm);
}

static void a_different_machine_is_refused_before_it_is_changed(void **state)
{
    (void)state;
    guest *vm = consumer_new((guest_options){0});
    vm->blocks[1].size_bytes /= 2;
    assert_fails(guest_restore(vm, source, "vm@1", SBCKPT_LOAD_AUTO), -EINVAL,
                 "ram/rom has 32 KiB in the checkpoint, and 16 KiB in this machine");
    vm->blocks[1].name = "vga";
    assert_fails(guest_restore(vm, source, "vm@1", SBCKPT_LOAD_AUTO), -EINVAL,
                 "this machine has ram/vga");
    assert_false(sb_is_zero(guest_page(vm, GUEST_ALL_PAGES - 12), SB_PAGE));
    guest_finish(vm);
}

static void faults_wait_side_by_side_and_put_off_the_pause(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    faults_set(vm->home->faults, &held_reads);
    reader readers[2];
    reader_start(&readers[0], vm, 100);
    assert_true(faults_wait_held(vm->home->faults, 1));
    assert_true(sbckpt_pager_is_waiting(vm->pager));
    faults_set(vm->home->faults, NULL);
    reader_start(&readers[1], vm, 5000);
    assert_true(reader_join(&readers[1]));
    assert_false(readers[0].is_done);

    assert_ok(guest_produce(vm, "put-off", (sbckpt_producer_options){0}));
    guest_save save;
    guest_save_start(vm, &save, SBCKPT_SAVE_NOW, NULL);
    for (int round = 0; round < 10; round++) { /* more than come before any one pause */
        vm->log[1][0] = 1;
        assert_eventually(vm->log[1][0] == 0);
    }
    assert_int_equal(vm->pauses, 0);
    faults_release(vm->home->faults, 0);
    assert_true(reader_join(&readers[0]));
    assert_ok(guest_save_wait(&save));
    guest_finish(vm);
}

static void many_faults_on_one_slow_page_hold_up_no_other(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    faults_set(vm->home->faults, &held_reads);
    reader crowd[8], other;
    for (size_t i = 0; i < SB_COUNT(crowd); i++)
        reader_start(&crowd[i], vm, 100);
    assert_true(faults_wait_held(vm->home->faults, 1));
    assert_eventually(guest_paging(vm).faults >= SB_COUNT(crowd));
    assert_int_equal(guest_paging(vm).store_faults, 1);
    faults_set(vm->home->faults, NULL);
    reader_start(&other, vm, 5000);
    assert_true(reader_join(&other));
    faults_release(vm->home->faults, 0);
    for (size_t i = 0; i < SB_COUNT(crowd); i++)
        assert_true(reader_join(&crowd[i]));
    guest_finish(vm);
}

static void pages_that_a_failed_copy_did_install_are_not_absent(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    sb_region *region = vm->pager->regions;
    while (!region->lazy)
        region = region->next;
    assert_ok(sb_uffd_zero(region->uffd, guest_page(vm, 2), SB_PAGE)); /* the copy stops here */
    size_t loaded;
    SB_AUTO_FREE uint8_t *buffer = aligned_alloc(SB_PAGE, 4 * SB_PAGE);
    assert_fails(sb_region_load(region, region->origin, (uint64_t[]){0, 1, 2, 3}, 4, buffer,
                                &loaded, &test_error),
                 -EIO, "cannot install");
    assert_int_equal(guest_paging(vm).absent_pages, GUEST_PAGES - 2);
    assert_true(guest_reads_right(vm, 0, 2));
    guest_finish(vm);
}

static void the_guest_waits_while_the_store_is_away(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    faults_set(vm->home->faults, &(fault_rule){.kinds = FAULT_BLOB_READ, .code = -ENOTCONN});
    reader waiting;
    reader_start(&waiting, vm, 100);
    assert_eventually(faults_counts(vm->home->faults).injected >= 3);
    assert_false(waiting.is_done);
    faults_set(vm->home->faults, NULL);
    assert_true(reader_join(&waiting));
    assert_int_equal(vm->fatals, 0);
    guest_finish(vm);
}

static void check_fatal(int code, uint64_t timeout_ns)
{
    guest *vm = restore((guest_options){.page_timeout_ns = timeout_ns}, SBCKPT_LOAD_LAZY);
    faults_set(vm->home->faults, &(fault_rule){.kinds = FAULT_BLOB_READ, .code = code});
    reader doomed;
    reader_start(&doomed, vm, 100);
    assert_eventually(vm->fatals == 1);
    test_error = vm->fatal;
    assert_fails(vm->fatal.code, code, "cannot load page 100 of ram/main");
    assert_false(doomed.is_done);
    sbckpt_pager_forget(vm->pager, vm->blocks[0].address); /* lets the reader go */
    reader_join(&doomed);
    guest_finish(vm);
}

static void damage_and_the_deadline_are_fatal(void **state)
{
    (void)state;
    check_fatal(-EBADMSG, 0);
    check_fatal(-ENOTCONN, 200 * SB_MILLISECOND);
}

static void a_half_loaded_guest_saves_only_what_it_changed(void **state)
{
    (void)state;
    guest *vm = restore((guest_options){0}, SBCKPT_LOAD_LAZY);
    assert_true(guest_reads_right(vm, 0, 1000));
    assert_true(guest_reads_right(vm, 7000, 1));
    guest_write(vm, 2000, 30);
    guest_discard(vm, 990, 20);                  /* loaded */
    guest_discard(vm, 4000, 5);                  /* absent */
    memset((void *)vm->log, 0, sizeof(vm->log)); /* the log starts with the producer */
    assert_eventually(!sbckpt_pager_is_waiting(vm->pager));
    uint64_t loaded = guest_paging(vm).loaded_pages;

    assert_ok(guest_produce(vm, "half", (sbckpt_producer_options){0}));
    guest_checkpoint(vm);
    assert_int_equal(guest_status(vm).dirty_pages, 30 + 20 + 5);
    assert_true(guest_reads_right(vm, 4000, 5));
    assert_int_equal(guest_paging(vm).loaded_pages, loaded);

    sbckpt_snapshot *snapshot;
    assert_ok(sbckpt_snapshot_open(vm->home->store, "half@1", &snapshot, &test_error));
    assert_string_equal(sbckpt_snapshot_get_info(snapshot)->parent, "vm@1");
    sbckpt_snapshot_close(snapshot);
    guest_finish(vm);
}

static void write_much(guest *vm)
{
    guest_write(vm, 1024, 2000);
}

static void a_busy_guest_is_captured_while_it_loads(void **state)
{
    (void)state;
    for (sbckpt_load load = SBCKPT_LOAD_LAZY; load <= SBCKPT_LOAD_EAGER; load++) {
        guest *vm = restore((guest_options){0}, load);
        guest_run(vm, GUEST_PAGES / 2);
        assert_ok(guest_produce(vm, sbckpt_load_name(load), (sbckpt_producer_options){0}));
        vm->before_pause = vm->after_pause = write_much;
        assert_true(guest_checkpoint(vm).cow_pages > 0);
        guest_checkpoint(vm);
        guest_halt(vm);
        assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
        guest_finish(vm);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lazy_loads_little_more_than_is_touched),
        cmocka_unit_test(sweeps_are_read_ahead_in_both_directions),
        cmocka_unit_test(holes_need_no_store_and_few_faults),
        cmocka_unit_test(background_loads_all_with_no_fault),
        cmocka_unit_test(a_later_restore_is_given_the_pages_that_this_one_waited_for),
        cmocka_unit_test(a_fault_overtakes_a_prefetch_that_is_stuck),
        cmocka_unit_test(eager_loads_all_and_replaces_what_was_there),
        cmocka_unit_test(a_file_of_its_own_is_loaded_lazily),
        cmocka_unit_test(a_file_is_whole_before_another_process_gets_it),
        cmocka_unit_test(without_userfaultfd_auto_is_eager_and_lazy_is_refused),
        cmocka_unit_test(an_ordinary_user_is_lazy_in_user_mode_or_told_the_remedy),
        cmocka_unit_test(a_different_machine_is_refused_before_it_is_changed),
        cmocka_unit_test(faults_wait_side_by_side_and_put_off_the_pause),
        cmocka_unit_test(many_faults_on_one_slow_page_hold_up_no_other),
        cmocka_unit_test(pages_that_a_failed_copy_did_install_are_not_absent),
        cmocka_unit_test(the_guest_waits_while_the_store_is_away),
        cmocka_unit_test(damage_and_the_deadline_are_fatal),
        cmocka_unit_test(a_half_loaded_guest_saves_only_what_it_changed),
        cmocka_unit_test(a_busy_guest_is_captured_while_it_loads),
    };
    return cmocka_run_group_tests(tests, take_checkpoint, drop_checkpoint);
}
