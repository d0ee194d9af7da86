/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Ids by time and by ancestry, against a model. */
#include "catalog/entry.h"
#include "support/stores.h"
#include "util/date.h"

#define COUNT 700
#define NOON_NS (INT64_C(1798718400) * (int64_t)SB_SECOND) /* 2026-12-31T12:00Z */

static void times_are_read_as_people_write_them(void **state)
{
    (void)state;
    static const struct {
        const char *text;
        int64_t after_noon_ms;
    } cases[] = {
        {"2026-12-31T12:00Z", 0},
        {"2026-12-31t12:00:01z", 1000},
        {"2026-12-31T13:00", 0},
        {"2026-12-31 13:00:00.25", 250},
        {"2026-12-31T13:00:00,001000000999+01:00", 1},
        {"2026-12-31 17:30:00 +0530", 0},
        {"2026-12-31T04:00-08", 0},
        {"2027-01-01T00:00+12:00", 0},
    };
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", true);
    for (size_t i = 0; i < SB_COUNT(cases); i++) {
        sb_typed_id id;
        assert_ok(
            sb_typed_id_parse(sb_key_format("s@%s~2~", cases[i].text).text, &id, &test_error));
        assert_int_equal(id.time_ns, NOON_NS + cases[i].after_noon_ms * (int64_t)SB_MILLISECOND);
        assert_int_equal(id.generations, 3);
    }
}

static void what_is_unclear_is_refused_with_the_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"s@2026-10-25T02:30", "ambiguous"},
        {"s@2026-03-29T02:30", "went forward"},
        {"s@2026-02-29T10:00", "no day 2026-02-29"},
        {"s@2026-00-10T10:00", "no day"},
        {"s@9999-01-01T10:00", "between the years"},
        {"s@10:15", "write it as"},
        {"s@2026-12-31T24:00", "is no time"},
        {"s@2026-12-31T10:15:00.", "is no time"},
        {"s@2026-12-31T10:15 CET", "is no time"},
        {"s@2026-12-31T10:15Z\r", "carriage return"},
        {"s@-5", "unit"},
        {"s@--5m", "5m"},
        {"s@1~x", "after ~"},
        {"s@1~-1", "after ~"},
        {"s@1~1 ", "a space"},
        {"s@1~99999999999999999999", "up to 1000000"},
        {"s~1", "not a snapshot id"},
        {"@-5m", "cannot name a series"},
    };
    setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3", true);
    for (size_t i = 0; i < SB_COUNT(cases); i++)
        assert_fails(sb_typed_id_parse(cases[i][0], &(sb_typed_id){0}, &test_error), -EINVAL,
                     cases[i][1]);
}

/* A time of 0 is a snapshot that has been removed. */
static void each_time_check(sbckpt_store *store, const int64_t *times_ns, uint64_t *seed)
{
    for (unsigned round = 0; round < 300; round++) {
        int64_t asked_ns = times_ns[1 + test_random(seed) % COUNT]
                               ?: NOON_NS + (int64_t)(test_random(seed) % (3000 * SB_SECOND));
        asked_ns -= round % 2 * (int64_t)SB_MICROSECOND;
        uint64_t wanted = COUNT;
        while (wanted > 0 && (times_ns[wanted] == 0 || times_ns[wanted] / 1000 > asked_ns / 1000))
            wanted--;
        char found[SBCKPT_ID_BYTES];
        sb_key id = sb_key_format("s@%.19s.%06dZ", sb_date_format(asked_ns).text,
                                  (int)(asked_ns % (int64_t)SB_SECOND / 1000));
        int result = sbckpt_snapshot_resolve(store, id.text, found, &test_error);
        assert_fails(result, wanted ? 0 : -ENOENT, wanted ? "" : "its oldest");
        if (wanted)
            assert_string_equal(found, sb_key_format("s@%" PRIu64, wanted).text);
    }
}

static void a_time_finds_its_snapshot_at_any_pace_and_among_gaps(void **state)
{
    sbckpt_store *store = store_create(*state);
    sbckpt_writer *writer = writer_open(store, "s");
    int64_t times_ns[COUNT + 1] = {NOON_NS};
    uint64_t seed = 1;
    for (uint64_t number = 1; number <= COUNT; number++) {
        uint64_t pace_ns = number % 97 == 0    ? 600 * SB_SECOND
                           : number % 200 < 50 ? 1000
                                               : SB_SECOND;
        times_ns[number] = times_ns[number - 1] + (int64_t)(test_random(&seed) % pace_ns);
        assert_ok(sbckpt_commit_finish(
            commit_begin(writer, SBCKPT_START_EMPTY, 0),
            &SBCKPT_INIT(sbckpt_commit_info, .time_ns = times_ns[number]), NULL, &test_error));
    }
    sbckpt_writer_close(writer);
    char found[SBCKPT_ID_BYTES];
    assert_ok(sbckpt_snapshot_resolve(store, "s@latest~699", found, &test_error));
    assert_string_equal(found, "s@1");
    each_time_check(store, times_ns, &seed);

    for (uint64_t number = 1; number <= COUNT; number++) {
        if (number >= 70 && (number < 120 || number > 400) && test_random(&seed) % 20 == 0)
            continue;
        assert_ok(sbckpt_snapshot_remove(store, sb_key_format("s@%" PRIu64, number).text, NULL,
                                         &test_error));
        times_ns[number] = 0;
    }
    each_time_check(store, times_ns, &seed);
    sbckpt_store_close(store);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_read_as_people_write_them),
        cmocka_unit_test(what_is_unclear_is_refused_with_the_cause),
        cmocka_unit_test_prestate(a_time_finds_its_snapshot_at_any_pace_and_among_gaps, "memory"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
