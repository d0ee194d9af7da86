/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* What every unit test includes. */
#ifndef TEST_H
#define TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "util/thread.h"

/* Where calls under test report to. */
extern _Thread_local sbckpt_error test_error;

/* assert_ok(sbckpt_store_open(..., &test_error)) */
#define assert_ok(call) test_check((call), 0, "", #call, __FILE__, __LINE__)
/* Also checks that the message has `text` in it. */
#define assert_fails(call, code, text) test_check((call), (code), (text), #call, __FILE__, __LINE__)

void test_check(int result, int code, const char *text, const char *call, const char *file,
                int line);

/* A seeded generator: the same seed gives the same run. */
uint64_t test_random(uint64_t *seed);
void test_random_fill(uint64_t *seed, void *data, size_t length);

/* A new, empty folder that is removed when the program exits. The string lasts as long. */
const char *test_folder(void);

/*
 * A location where there is no store yet. `backend` is "dir", "memory", or "rados" for a
 * fresh namespace of the pool SBCKPT_TEST_POOL.
 */
const char *test_location(const char *backend);

/* Waits for up to a minute. */
#define assert_eventually(condition)                                                               \
    for (uint64_t limit_ = sb_now_ns() + 60 * SB_SECOND; !(condition); usleep(500))                \
    assert_true(sb_now_ns() < limit_)

#endif
