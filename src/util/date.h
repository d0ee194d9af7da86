/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Times of day, as people type them. Any thread may call these. */
#ifndef SB_UTIL_DATE_H
#define SB_UTIL_DATE_H

#include "util/error.h"

/*
 * Parses RFC 3339, in which the seconds and the zone may be left out. Without a zone the time is
 * local, and is refused if the clocks showed it twice or never.
 */
int sb_date_parse(const char *text, int64_t *unix_ns, sbckpt_error *error);

typedef struct sb_date_text {
    char text[40];
} sb_date_text;

/* In UTC, to the second. */
sb_date_text sb_date_format(int64_t unix_ns);

#endif
