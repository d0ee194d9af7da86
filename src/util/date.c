/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Not strptime(), which skips blanks, takes 31 February, and knows no fractions. */
#include "util/date.h"

#include <ctype.h>
#include <time.h>

#include "util/thread.h"

#define DAY_S 86400
#define YEAR_MIN 1970
#define YEAR_MAX 2261 /* the last whose nanoseconds fit */

/* After a failure it reads nothing more. */
typedef struct scanner {
    const char *at;
    bool failed;
} scanner;

static bool accept(scanner *in, const char *any_of)
{
    bool is_there = !in->failed && *in->at && strchr(any_of, *in->at);
    in->at += is_there;
    return is_there;
}

/* `before` lists the characters of which one must come first, unless it is NULL. */
static int field(scanner *in, const char *before, unsigned digits, int max)
{
    int value = 0;
    in->failed |= before && !accept(in, before);
    for (; digits > 0; digits--) {
        in->failed |= !accept(in, "0123456789");
        value = in->failed ? 0 : 10 * value + in->at[-1] - '0';
    }
    in->failed |= value > max;
    return value;
}

static int64_t fraction_ns(scanner *in)
{
    int64_t ns = 0, unit_ns = SB_SECOND;
    do
        ns += field(in, NULL, 1, 9) * (unit_ns /= 10);
    while (!in->failed && isdigit((unsigned char)*in->at));
    return ns;
}

static long zone_offset_s(scanner *in)
{
    if (accept(in, "Zz"))
        return 0;
    long sign = *in->at == '-' ? -1 : 1, minutes = 60L * field(in, "+-", 2, 23);
    if (accept(in, ":") || *in->at)
        minutes += field(in, NULL, 2, 59);
    return sign * 60 * minutes;
}

static long local_offset_s(time_t instant)
{
    struct tm parts;
    return localtime_r(&instant, &parts) ? parts.tm_gmtoff : 0;
}

/* `shown` is what the clocks showed, as if that were UTC. */
static int local_offset_find(const char *text, time_t shown, long *offset_s, sbckpt_error *error)
{
    tzset();
    long before = local_offset_s(shown - DAY_S), after = local_offset_s(shown + DAY_S);
    bool fits_before = local_offset_s(shown - before) == before;
    bool fits_after = local_offset_s(shown - after) == after;
    if (!fits_before && !fits_after)
        return sb_fail(error, -EINVAL, "%s is no local time, as the clocks went forward then",
                       text);
    if (fits_before && fits_after && before != after)
        return sb_fail(error, -EINVAL,
                       "%s is ambiguous, as the clocks went back then; add %c%02ld:%02ld for the "
                       "first time, or %c%02ld:%02ld for the second",
                       text, before < 0 ? '-' : '+', labs(before) / 3600, labs(before) / 60 % 60,
                       after < 0 ? '-' : '+', labs(after) / 3600, labs(after) / 60 % 60);
    *offset_s = fits_before ? before : after;
    return 0;
}

int sb_date_parse(const char *text, int64_t *unix_ns, sbckpt_error *error)
{
    scanner in = {text};
    int year = field(&in, NULL, 4, 9999), month = field(&in, "-", 2, 12);
    int day = field(&in, "-", 2, 31);
    struct tm parts = {.tm_year = year - 1900, .tm_mon = month - 1, .tm_mday = day};
    parts.tm_hour = field(&in, "Tt ", 2, 23);
    parts.tm_min = field(&in, ":", 2, 59);
    int64_t rest_ns = 0;
    if (accept(&in, ":")) {
        parts.tm_sec = field(&in, NULL, 2, 59);
        rest_ns = accept(&in, ".,") ? fraction_ns(&in) : 0;
    }
    bool is_local = !*in.at;
    accept(&in, " ");
    long offset_s = is_local ? 0 : zone_offset_s(&in);
    if (in.failed || *in.at)
        return sb_fail(error, -EINVAL,
                       "\"%.100s\" is no time: write it as 2026-12-31T10:15, with seconds and Z or "
                       "an offset if you like",
                       text);

    time_t shown = timegm(&parts);
    if (parts.tm_mday != day || parts.tm_mon != month - 1)
        return sb_fail(error, -EINVAL, "there is no day %.10s", text);
    if (year < YEAR_MIN || year > YEAR_MAX)
        return sb_fail(error, -EINVAL, "%.10s is not between the years %d and %d", text, YEAR_MIN,
                       YEAR_MAX);
    if (is_local)
        SB_TRY(local_offset_find(text, shown, &offset_s, error));
    *unix_ns = (shown - offset_s) * (int64_t)SB_SECOND + rest_ns;
    return 0;
}

sb_date_text sb_date_format(int64_t unix_ns)
{
    time_t seconds = unix_ns / (int64_t)SB_SECOND;
    struct tm parts;
    sb_date_text date;
    strftime(date.text, sizeof(date.text), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&seconds, &parts));
    return date;
}
