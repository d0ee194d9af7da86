/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
/* Checkpoints of a guest that writes and discards pages all the while. */
#include "support/guest.h"

#define HOT_PAGES 4500 /* more than the least staging holds */

static void write_hot(guest *vm)
{
    guest_write(vm, 0, HOT_PAGES);
}

static void check_busy_guest(guest_options options, uint64_t memory_bytes)
{
    guest *vm = guest_new(guest_store_open(NULL), options);
    guest_write(vm, GUEST_ALL_PAGES - 100, 100);
    guest_run(vm, HOT_PAGES);
    assert_ok(guest_produce(vm, "vm", (sbckpt_producer_options){.memory_bytes = memory_bytes}));
    assert_true(guest_checkpoint(vm).precopied_pages > 0);

    vm->before_pause = write_hot;
    guest_checkpoint(vm);
    assert_int_equal(guest_status(vm).protected_pages > 0,
                     !options.no_userfaultfd && guest_can_discard(vm));

    pthread_rwlock_wrlock(&vm->running);
    write_hot(vm);
    pthread_rwlock_unlock(&vm->running);
    assert_true(guest_checkpoint(vm).precopied_pages > 0);
    guest_finish(vm);
}

static void busy_guest_on_huge_pages(void **state)
{
    (void)state;
    check_busy_guest((guest_options){0}, 0);
}

static void busy_guest_on_small_pages_with_little_memory(void **state)
{
    (void)state;
    check_busy_guest((guest_options){.small_pages = true}, GUEST_TINY_MEMORY);
}

static void busy_guest_without_userfaultfd_and_with_little_memory(void **state)
{
    (void)state;
    check_busy_guest((guest_options){.no_userfaultfd = true}, GUEST_TINY_MEMORY);
}

static void busy_guest_on_shared_memory(void **state)
{
    (void)state;
    check_busy_guest((guest_options){.shared = true}, 0);
}

static void busy_guest_on_a_file_of_its_own(void **state)
{
    (void)state;
    check_busy_guest((guest_options){.shared = true, .own_file = true}, 0);
    check_busy_guest((guest_options){.own_file = true}, GUEST_TINY_MEMORY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(busy_guest_on_huge_pages),
        cmocka_unit_test(busy_guest_on_small_pages_with_little_memory),
        cmocka_unit_test(busy_guest_without_userfaultfd_and_with_little_memory),
        cmocka_unit_test(busy_guest_on_shared_memory),
        cmocka_unit_test(busy_guest_on_a_file_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
