/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Label: threaded */
/* Rewinding, against the shadow of the test machine. */
#include <stdio.h>

#include "ram/pager.h"
#include "support/guest.h"

#define STEPS 40

static const guest_options kinds[] = {
    {0},
    {.shareable = true},
    {.shareable = true, .allow_user_mode = true, .small_pages = true},
    {.no_userfaultfd = true},
    {.shared = true},
    {.shared = true, .own_file = true},
    {.own_file = true},
};

typedef struct id_text {
    char text[SBCKPT_ID_BYTES];
} id_text;

static id_text id_of(uint64_t number)
{
    id_text id;
    snprintf(id.text, sizeof(id.text), "job@%" PRIu64, number);
    return id;
}

static guest *source_make(void)
{
    guest *source = guest_new(guest_store_open(NULL), (guest_options){0});
    assert_ok(guest_produce(source, "job", (sbckpt_producer_options){0}));
    guest_write(source, 0, 6000);
    guest_checkpoint(source);
    guest_write(source, 100, 50);
    guest_write(source, GUEST_PAGES, 2);
    guest_checkpoint(source);
    guest_write(source, 3000, 4000);
    guest_discard(source, 0, 700);
    guest_checkpoint(source);
    assert_ok(guest_close_producer(source));
    return source;
}

static void assert_parent(guest *vm, const char *id, const char *parent)
{
    sbckpt_snapshot *snapshot;
    assert_ok(sbckpt_snapshot_open(vm->home->store, id, &snapshot, &test_error));
    assert_string_equal(sbckpt_snapshot_get_info(snapshot)->parent, parent);
    sbckpt_snapshot_close(snapshot);
}

static void the_cost_follows_what_differs(void **state)
{
    (void)state;
    guest *vm = guest_new(guest_store_open(NULL), (guest_options){0});
    sbckpt_rewind_result result = SBCKPT_INIT(sbckpt_rewind_result);
    assert_ok(guest_produce(vm, "job", (sbckpt_producer_options){0}));
    guest_write(vm, 0, 6000);
    guest_checkpoint(vm);
    guest_write(vm, 10, 20);
    guest_checkpoint(vm);
    guest_write(vm, 500, 30);

    assert_ok(guest_rewind(vm, vm, "job@1", &result));
    assert_in_range(result.copied_pages, 50, 51);
    assert_int_equal(result.dropped_pages, 0);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_write(vm, 7000, 3);
    guest_checkpoint(vm);
    assert_int_equal(guest_status(vm).dirty_pages, 3);
    assert_parent(vm, "job@3", "job@1");
    guest_checkpoint(vm);
    assert_parent(vm, "job@4", "job@3");

    guest_write(vm, 0, 4000);
    assert_ok(guest_rewind(vm, vm, "job@2", &result));
    assert_in_range(guest_paging(vm).absent_pages, 4003, 4004);
    assert_int_equal(guest_paging(vm).loaded_pages, 0);
    guest_checkpoint(vm);
    assert_int_equal(guest_status(vm).dirty_pages, 0);
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_finish(vm);
}

static void a_page_on_its_way_from_the_old_origin_is_not_installed(void **state)
{
    (void)state;
    guest *source = source_make();
    guest *vm = guest_new(guest_store_open(source->home), (guest_options){0});
    assert_ok(guest_restore(vm, source, "job@1", SBCKPT_LOAD_LAZY));
    sb_region *region = vm->pager->regions;
    while (!region->lazy)
        region = region->next;
    {
        SB_AUTO_ORIGIN const sbckpt_volume *old = sb_region_hold_origin(region);
        SB_AUTO_FREE uint8_t *buffer = aligned_alloc(SB_PAGE, SB_PAGE);
        size_t loaded;
        assert_ok(guest_rewind(vm, source, "job@3", NULL));
        assert_ok(sb_region_survey(region, old, 6500 / SB_CHUNK_PAGES, &test_error));
        assert_ok(sb_region_load(region, old, (uint64_t[]){3500}, 1, buffer, &loaded, &test_error));
    }
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_finish(vm);
    guest_finish(source);
}

static void a_machine_that_cannot_be_put_back_is_made_whole_by_the_next_rewind(void **state)
{
    (void)state;
    guest *source = source_make();
    guest *vm = guest_new(guest_store_open(source->home), (guest_options){0});
    assert_ok(guest_restore(vm, source, "job@1", SBCKPT_LOAD_LAZY));
    guest_write(vm, 0, 3000);
    vm->loads_to_fail = 2;
    assert_fails(guest_rewind(vm, source, "job@3", NULL), -ENOEXEC, "needs another load");
    assert_int_equal(vm->outcome, SBCKPT_REWOUND_PARTLY);
    assert_ok(guest_rewind(vm, source, "job@2", NULL));
    assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
    guest_finish(vm);
    guest_finish(source);
}

typedef struct history {
    guest *vm, *source;
    uint64_t seed, latest, source_latest;
} history;

static uint64_t pick(history *run, uint64_t count)
{
    return test_random(&run->seed) % count;
}

/* The devices are known to take a state that this process has had, so only another is refused. */
static void rewind_at_random(history *run)
{
    guest *vm = run->vm;
    uint64_t number = 1 + pick(run, run->latest);
    id_text id = id_of(number);
    const char *origin = guest_paging(vm).origin;
    bool is_foreign = number <= run->source_latest;
    bool fails = is_foreign && !(origin && strcmp(origin, id.text) == 0) && pick(run, 2) == 0;
    vm->loads_to_fail = fails;
    int result = guest_rewind(vm, is_foreign ? run->source : vm, id.text, NULL);
    if (fails)
        assert_fails(result, -ENOEXEC, "a device says no");
    else
        assert_ok(result);
    assert_int_equal(vm->outcome, fails ? SBCKPT_REWOUND_UNDONE : SBCKPT_REWOUND_WHOLE);
}

static void step_take(history *run)
{
    guest *vm = run->vm;
    uint64_t count = 1 + pick(run, pick(run, 3) ? 200 : 3000),
             first = pick(run, GUEST_PAGES - count);
    switch (pick(run, 10)) {
    case 0:
    case 1:
        guest_write(vm, first, count);
        guest_write(vm, GUEST_PAGES + pick(run, GUEST_ROM_PAGES), 1);
        break;
    case 2:
        if (guest_can_discard(vm))
            guest_discard(vm, first, count);
        break;
    case 3:
        assert_true(guest_reads_right(vm, first, count));
        break;
    case 4:
    case 5:
        if (!vm->producer)
            assert_ok(guest_produce(vm, "job", (sbckpt_producer_options){.append = true}));
        guest_checkpoint(vm);
        run->latest++;
        break;
    case 6:
        assert_ok(guest_close_producer(vm));
        if (pick(run, 2))
            sbckpt_pager_forget_writes(vm->pager);
        break;
    default:
        rewind_at_random(run);
    }
}

static void any_mix_of_writes_checkpoints_and_rewinds_is_exact(void **state)
{
    (void)state;
    for (uint64_t seed = 0; seed < 2 * SB_COUNT(kinds); seed++) {
        guest *source = source_make();
        guest *vm = guest_new(guest_store_open(source->home), kinds[seed / 2]);
        history run = {vm, source, seed + 1, 3, 3};
        if (seed % 2 == 0 || kinds[seed / 2].shareable)
            assert_ok(guest_restore(vm, source, "job@2", SBCKPT_LOAD_AUTO));
        for (int step = 0; step < STEPS; step++)
            step_take(&run);
        assert_true(guest_reads_right(vm, 0, GUEST_ALL_PAGES));
        guest_finish(vm);
        guest_finish(source);
    }
}

static void a_running_guest_with_timed_checkpoints_is_rewound(void **state)
{
    (void)state;
    guest *source = source_make();
    guest *vm = guest_new(guest_store_open(source->home), (guest_options){.shareable = true});
    assert_ok(guest_restore(vm, source, "job@1", SBCKPT_LOAD_BACKGROUND));
    assert_ok(
        guest_produce(vm, "branch", (sbckpt_producer_options){.interval_ns = SB_MILLISECOND}));
    guest_run(vm, 8000);
    for (uint64_t round = 0; round < 6; round++) {
        assert_ok(guest_rewind(vm, source, id_of(1 + round % 3).text, NULL));
        unsigned stables = vm->stables;
        assert_eventually(vm->stables > stables);
    }
    guest_halt(vm);
    uint64_t count = vm->stables;
    assert_ok(guest_close_producer(vm));
    for (uint64_t number = 1; number <= sb_min(count, 12); number++) {
        char id[SBCKPT_ID_BYTES];
        snprintf(id, sizeof(id), "branch@%" PRIu64, number);
        guest_verify(vm, id);
    }
    guest_finish(vm);
    guest_finish(source);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_cost_follows_what_differs),
        cmocka_unit_test(a_page_on_its_way_from_the_old_origin_is_not_installed),
        cmocka_unit_test(a_machine_that_cannot_be_put_back_is_made_whole_by_the_next_rewind),
        cmocka_unit_test(any_mix_of_writes_checkpoints_and_rewinds_is_exact),
        cmocka_unit_test(a_running_guest_with_timed_checkpoints_is_rewound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
