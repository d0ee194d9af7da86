/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "disk/map.h"
#include "support/test.h"

#define PAGES 3000
#define FIRST_PAGE ((UINT64_C(1) << 35) - PAGES / 2) /* astride a boundary of every level */
#define COPIES 4

typedef struct page_state {
    sb_run_kind kind;
    sb_slot slot;
    uint64_t generation;
} page_state;

typedef struct mirrored_map {
    sb_map map;
    page_state pages[PAGES];
} mirrored_map;

static void assert_mirrored(const mirrored_map *m, uint64_t since)
{
    for (uint64_t i = 0; i < PAGES;) {
        sb_run run = sb_map_find(&m->map, FIRST_PAGE + i, FIRST_PAGE + PAGES, since);
        assert_in_range(run.count, 1, PAGES - i);
        for (uint64_t step = 0; step < run.count; step++, i++) {
            const page_state *page = &m->pages[i];
            assert_int_equal(run.kind, page->generation > since ? page->kind : SB_RUN_UNCHANGED);
            if (run.kind == SB_RUN_LOCAL)
                assert_int_equal(run.slot + step, page->slot);
        }
    }
}

static void random_set(mirrored_map *m, uint64_t generation, uint64_t *seed)
{
    sb_slot list[PAGES];
    uint64_t first = test_random(seed) % PAGES;
    uint64_t count =
        sb_min(1 + test_random(seed) % (test_random(seed) % 8 ? 5 : 1500), PAGES - first);
    bool zeros = test_random(seed) % 3 == 0;
    assert_ok(sb_slots_take(m->map.slots, list, count, &test_error));
    assert_true(sb_map_set(&m->map, FIRST_PAGE + first, count, zeros ? NULL : list, generation));
    sb_slots_release_list(m->map.slots, list, count);
    for (uint64_t i = 0; i < count; i++)
        m->pages[first + i] = (page_state){zeros ? SB_RUN_ZERO : SB_RUN_LOCAL, list[i], generation};
}

static void copies_keep_their_instant_and_free_every_slot(void **state)
{
    (void)state;
    static mirrored_map live, copies[COPIES];
    uint64_t seed = 1;
    assert_ok(sb_slots_open(&live.map.slots, &test_error));
    for (uint64_t generation = 1; generation < 400; generation++) {
        for (uint64_t n = test_random(&seed) % 6; n > 0; n--)
            random_set(&live, generation, &seed);
        mirrored_map *copy = &copies[test_random(&seed) % COPIES];
        assert_mirrored(copy, 0);
        assert_mirrored(&live, test_random(&seed) % generation);
        assert_mirrored(&live, generation - 1);
        sb_map_clear(&copy->map);
        *copy = live;
        copy->map = sb_map_copy(&live.map);
    }
    for (size_t i = 0; i < COPIES; i++)
        sb_map_clear(&copies[i].map);
    uint64_t local = 0;
    for (size_t i = 0; i < PAGES; i++)
        local += live.pages[i].kind == SB_RUN_LOCAL;
    assert_int_equal(sb_slots_held_bytes(live.map.slots), local * SB_PAGE);
    sb_map_clear(&live.map);
    assert_int_equal(sb_slots_held_bytes(live.map.slots), 0);
    sb_slots_close(live.map.slots);
}

static void forgetting_spares_newer_changes(void **state)
{
    (void)state;
    static mirrored_map live;
    uint64_t seed = 2;
    assert_ok(sb_slots_open(&live.map.slots, &test_error));
    for (uint64_t generation = 1; generation <= 60; generation++)
        random_set(&live, generation, &seed);
    sb_map_forget(&live.map, FIRST_PAGE, PAGES, 40);
    for (size_t i = 0; i < PAGES; i++)
        if (live.pages[i].generation <= 40)
            live.pages[i] = (page_state){0};
    assert_mirrored(&live, 0);
    sb_map_forget(&live.map, FIRST_PAGE, PAGES, 60);
    assert_int_equal(live.map.root.value, 0);
    assert_int_equal(sb_slots_held_bytes(live.map.slots), 0);
    sb_slots_close(live.map.slots);
}

static void zeros_of_any_length_are_one_run(void **state)
{
    (void)state;
    sb_map map = {0};
    assert_true(sb_map_set(&map, 3, SB_MAP_PAGES - 10, NULL, 1));
    sb_run run = sb_map_find(&map, 3, SB_MAP_PAGES, 0);
    assert_int_equal(run.kind, SB_RUN_ZERO);
    assert_int_equal(run.count, SB_MAP_PAGES - 10);
    assert_int_equal(sb_map_find(&map, 0, SB_MAP_PAGES, 1).count, SB_MAP_PAGES);
    sb_map_clear(&map);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_keep_their_instant_and_free_every_slot),
        cmocka_unit_test(forgetting_spares_newer_changes),
        cmocka_unit_test(zeros_of_any_length_are_one_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
