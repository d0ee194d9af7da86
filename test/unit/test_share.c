/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
/* Copies that borrow pages from one share. */
#include <sys/mman.h>
#include <sys/stat.h>

#include "ram/pager.h"
#include "support/guest.h"

#define DATA_PAGES 6000

static guest *source_make(void)
{
    guest *source = guest_new(guest_store_open(NULL), (guest_options){0});
    assert_ok(guest_produce(source, "job", (sbckpt_producer_options){0}));
    guest_write(source, 0, DATA_PAGES);
    guest_checkpoint(source);
    guest_write(source, 100, 50);
    guest_checkpoint(source);
    return source;
}

/* All use the source's handle, and so its node cache. */
static guest *copy_make(const guest *source, const char *id)
{
    guest *vm = guest_new(source->home, (guest_options){.shareable = true});
    assert_ok(guest_restore(vm, source, id, SBCKPT_LOAD_LAZY));
    return vm;
}

static sb_region *region_of(const guest *vm)
{
    sb_region *region = vm->pager->regions;
    while (!region->lazy)
        region = region->next;
    assert_non_null(region->share);
    return region;
}

static uint64_t share_pages(const guest *vm)
{
    struct stat status;
    assert_int_equal(fstat(sb_share_fd(region_of(vm)->share), &status), 0);
    return (uint64_t)status.st_blocks * 512 / SB_PAGE;
}

static void each_copy_has_its_own_checkpoint_and_its_own_writes(void **state)
{
    (void)state;
    guest *source = source_make();
    guest *first = copy_make(source, "job@1"), *second = copy_make(source, "job@2");
    assert_true(guest_reads_right(first, 0, GUEST_ALL_PAGES));
    assert_true(guest_reads_right(second, 0, GUEST_ALL_PAGES));
    assert_int_equal(guest_paging(first).shared_pages, DATA_PAGES);
    assert_int_equal(guest_paging(second).shared_pages, DATA_PAGES - 50);
    assert_in_range(share_pages(second), DATA_PAGES, DATA_PAGES + 50);

    guest_write(first, 0, 2000);
    guest_discard(first, 2000, 1000);
    assert_eventually(guest_paging(first).shared_pages == DATA_PAGES - 3000);
    assert_true(guest_reads_right(first, 0, GUEST_ALL_PAGES));
    assert_true(guest_reads_right(second, 0, GUEST_ALL_PAGES));

    guest_write(second, 0, 3000);
    assert_eventually(share_pages(second) <= DATA_PAGES - 3000 + 50);
    guest *third = copy_make(source, "job@1");
    assert_true(guest_reads_right(third, 0, GUEST_ALL_PAGES));
    assert_true(guest_reads_right(first, 0, GUEST_ALL_PAGES));
    guest_free(first);
    guest_free(second);
    guest_free(third);
    guest_finish(source);
}

/* As the kernel does when it swaps. The pager is not told. */
static void pages_unmap(guest *vm, uint64_t first, uint64_t count)
{
    assert_int_equal(madvise(guest_page(vm, first), count * SB_PAGE, MADV_DONTNEED), 0);
}

static void unmap_and_write(guest *vm)
{
    pages_unmap(vm, 600, 10);
    guest_write(vm, 600, 10);
    guest_write(vm, 0, 512);
}

static void dirty_much(guest *vm)
{
    guest_write(vm, 0, 590);
    guest_write(vm, 620, 400);
}

static void a_page_that_the_kernel_has_unmapped_is_not_taken_for_zeros(void **state)
{
    (void)state;
    guest *source = source_make();
    guest *vm = copy_make(source, "job@1");
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    pages_unmap(vm, 1000, 2000);
    assert_ok(guest_produce(vm, "copy", (sbckpt_producer_options){0}));
    guest_checkpoint(vm);
    assert_int_equal(guest_status(vm).dirty_pages, 0);

    vm->before_pause = dirty_much;
    vm->after_pause = unmap_and_write;
    guest_checkpoint(vm);
    guest_checkpoint(vm);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_free(vm);
    guest_finish(source);
}

static bool is_mapped(const guest *vm, uint64_t page)
{
    SB_AUTO_CLOSE int pagemap_fd = sb_pagemap_open();
    sb_backing backing = sb_backing_of(&vm->blocks[0]);
    sb_pageset one = sb_pageset_range(page / SB_CHUNK_PAGES, page, page + 1), untouched;
    assert_true(
        sb_backing_find_untouched(&backing, pagemap_fd, page / SB_CHUNK_PAGES, &one, &untouched));
    return sb_pageset_is_empty(&untouched);
}

static void zeros_that_must_stay_mapped_outlast_the_pages_of_another_copy(void **state)
{
    (void)state;
    guest *source = source_make();
    guest_write(source, 7000, 1);
    guest_write(source, 7500, 1);
    guest_checkpoint(source);
    guest *vm = copy_make(source, "job@1"), *other = copy_make(source, "job@3");
    assert_true(guest_reads_right(vm, 0, GUEST_PAGES));
    assert_true(guest_reads_right(other, 7000, 1));
    for (uint64_t chunk = 7000 / SB_CHUNK_PAGES; chunk <= 7500 / SB_CHUNK_PAGES; chunk++) {
        sb_pageset all = sb_pageset_range(chunk, 0, GUEST_PAGES);
        sb_region_privatize(region_of(vm), chunk, &all);
    }
    assert_true(guest_reads_right(other, 7500, 1));
    guest_discard(other, 7000, 501);
    assert_true(is_mapped(vm, 7000) && is_mapped(vm, 7500));
    guest_free(vm);
    guest_free(other);
    guest_finish(source);
}

static void a_slot_keeps_its_first_record(void **state)
{
    (void)state;
    static const uint8_t page[SB_PAGE] = {1};
    const sb_share_key key = {.pages = 600};
    const sb_ref ours = {7, 1, 2}, others[] = {{7, 1, 3}, {7, 2, 2}, {8, 1, 2}, {0}};
    sb_share *share = sb_share_create(&key);
    assert_int_equal(sb_share_pin(share, 599, ours, false), SB_PIN_REFUSED);
    assert_int_equal(sb_share_pin(share, 599, ours, true), SB_PIN_EMPTY);
    assert_int_equal(sb_share_pin(share, 599, ours, false), SB_PIN_REFUSED);
    assert_true(sb_share_fill(share, 599, 1, page));
    for (size_t i = 0; i < SB_COUNT(others); i++)
        assert_int_equal(sb_share_pin(share, 599, others[i], true), SB_PIN_REFUSED);

    /* More users than a slot can count have it for good. */
    sb_pageset one = sb_pageset_range(1, 599, 600);
    for (int i = 0; i < 20000; i++)
        assert_int_equal(sb_share_pin(share, 599, ours, false), SB_PIN_FILLED);
    for (int i = 0; i < 20000; i++)
        sb_share_unpin(share, 1, &one);
    assert_int_equal(sb_share_pin(share, 599, ours, false), SB_PIN_FILLED);

    assert_null(
        sb_share_attach(&(sb_share_key){.store_id = 1, .pages = 600}, dup(sb_share_fd(share))));
    assert_null(sb_share_attach(&key, memfd_create("other", MFD_CLOEXEC)));
    sb_share_close(share);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_copy_has_its_own_checkpoint_and_its_own_writes),
        cmocka_unit_test(a_page_that_the_kernel_has_unmapped_is_not_taken_for_zeros),
        cmocka_unit_test(zeros_that_must_stay_mapped_outlast_the_pages_of_another_copy),
        cmocka_unit_test(a_slot_keeps_its_first_record),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
