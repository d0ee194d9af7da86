/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Which checkpoints a bisection tries, and what it concludes. */
#include "machine/exec/search.h"
#include "support/test.h"

#define COUNT 1000

typedef struct line {
    sb_search search;
    uint8_t truth[COUNT], verdicts[COUNT];
    unsigned trials;
} line;

static int try(void *opaque, size_t index)
{
    line *self = opaque;
    assert_int_equal(self->verdicts[index], SB_UNTRIED);
    self->verdicts[index] = self->truth[index];
    self->trials++;
    return 0;
}

/* The ends that are known count as trials. */
static void bisect(line *self, bool knows_good)
{
    self->search =
        (sb_search){COUNT, self->verdicts, try, self, knows_good ? 0 : SB_NO_INDEX, COUNT - 1};
    try(self, COUNT - 1);
    if (knows_good)
        try(self, 0);
    assert_ok(sb_search_run(&self->search));
}

static line line_make(size_t first_good, size_t first_bad, sb_verdict before)
{
    line made = {0};
    for (size_t i = 0; i < COUNT; i++)
        made.truth[i] = i < first_good ? before : i < first_bad ? SB_GOOD : SB_BAD;
    return made;
}

static void a_thousand_take_twelve_trials(void **state)
{
    (void)state;
    for (size_t round = 2; round < (size_t)2 * COUNT; round++) {
        line each = line_make(0, round / 2, SB_GOOD);
        bisect(&each, round % 2);
        assert_int_equal(each.search.bad, round / 2);
        assert_int_equal(each.search.good, round / 2 - 1);
        assert_in_range(each.trials, 2, 12);
    }
}

static void a_boot_and_a_time_before_the_file_was_made_are_got_past(void **state)
{
    (void)state;
    line booting = line_make(700, 705, SB_SKIPPED), late = line_make(940, 965, SB_BAD);
    line never = line_make(COUNT, COUNT, SB_BAD);
    bisect(&booting, false);
    bisect(&late, false);
    bisect(&never, false);
    assert_int_equal(booting.search.bad, 705);
    assert_int_equal(late.search.bad, 965);
    assert_int_equal(never.search.good, SB_NO_INDEX);
    assert_in_range(booting.trials, 2, 12);
    assert_in_range(never.trials, 2, 50);
}

static void only_skipped_ones_are_left_in_between(void **state)
{
    (void)state;
    for (uint64_t round = 1, seed = 1; round <= 300; round++) {
        line each = line_make(0, 1 + test_random(&seed) % (COUNT - 1), SB_GOOD);
        for (size_t i = 1; i < COUNT - 1; i++)
            if (test_random(&seed) % 10 < round % 10)
                each.truth[i] = SB_SKIPPED;
        bisect(&each, round % 3);
        assert_int_equal(each.truth[each.search.good], SB_GOOD);
        assert_int_equal(each.truth[each.search.bad], SB_BAD);
        for (size_t i = each.search.good + 1; i < each.search.bad; i++)
            assert_int_equal(each.truth[i], SB_SKIPPED);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thousand_take_twelve_trials),
        cmocka_unit_test(a_boot_and_a_time_before_the_file_was_made_are_got_past),
        cmocka_unit_test(only_skipped_ones_are_left_in_between),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
