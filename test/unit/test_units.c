/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "support/test.h"

#include "util/thread.h"

static void sizes_take_the_usual_spellings(void **state)
{
    (void)state;
    const struct {
        const char *text;
        uint64_t bytes;
    } cases[] = {{"0", 0},
                 {"4096", 4096},
                 {"512M", 512 * SB_MIB},
                 {"1.5GiB", 3 << 29},
                 {" 2 gb\n", 2 * SB_GIB},
                 {".5k", 512},
                 {"1T", SB_GIB << 10}};
    for (size_t i = 0; i < SB_COUNT(cases); i++) {
        uint64_t bytes;
        assert_ok(sbckpt_size_parse(cases[i].text, &bytes, &test_error));
        assert_int_equal(bytes, cases[i].bytes);
    }
}

static void durations_take_the_usual_spellings(void **state)
{
    (void)state;
    const struct {
        const char *text;
        uint64_t ms;
    } cases[] = {{"100ms", 100},     {"2", 2000},       {"0.1s", 100},
                 {"1h30m", 5400000}, {"5 min", 300000}, {"7d", 604800000}};
    for (size_t i = 0; i < SB_COUNT(cases); i++) {
        uint64_t ns;
        assert_ok(sbckpt_duration_parse(cases[i].text, &ns, &test_error));
        assert_int_equal(ns, cases[i].ms * SB_MILLISECOND);
    }
}

static void unclear_quantities_are_refused(void **state)
{
    (void)state;
    const char *cases[] = {"",
                           "m",
                           "-1m",
                           "1,5m",
                           "1.2.3m",
                           "1x",
                           "1 2",
                           "1m30",
                           "1e3m",
                           ".",
                           "99999999999999999999m"};
    for (size_t i = 0; i < SB_COUNT(cases); i++) {
        uint64_t value;
        assert_fails(sbckpt_size_parse(cases[i], &value, &test_error), -EINVAL, "not a size");
        assert_fails(sbckpt_duration_parse(cases[i], &value, &test_error), -EINVAL,
                     "not a duration");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_take_the_usual_spellings),
        cmocka_unit_test(durations_take_the_usual_spellings),
        cmocka_unit_test(unclear_quantities_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
