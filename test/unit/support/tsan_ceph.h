/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * For a threaded test that uses Ceph. Its libraries are not instrumented, so
 * ThreadSanitizer misses their atomics and sees races inside them. Races in our
 * own callbacks are still reported.
 */
#ifndef TEST_TSAN_CEPH_H
#define TEST_TSAN_CEPH_H

__attribute__((visibility("default"))) const char *__tsan_default_suppressions(void);

const char *__tsan_default_suppressions(void)
{
    return "race:libceph-common.so\n"
           "race:ceph::buffer::\n"
           "race:operator delete\n"
           "race:std::__cxx11::\n";
}

#endif
