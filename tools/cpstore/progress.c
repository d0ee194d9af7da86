/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "progress.h"

#include <time.h>
#include <unistd.h>

#include "output.h"

#define PERIOD_NS 200000000
#define WIPE_LINE "\r\033[K"

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void progress_update(progress *p, uint64_t done_bytes)
{
    uint64_t now = now_ns();
    if (p->start_ns == 0)
        p->start_ns = p->shown_ns = now;
    if (now - p->shown_ns < PERIOD_NS)
        return;
    p->shown_ns = now;
    if (tcgetpgrp(STDERR_FILENO) != getpgrp())
        return;
    p->is_shown = true;
    char share[64] = "";
    if (p->total_bytes > 0)
        snprintf(share, sizeof(share), " of %s (%.0f%%)", phrase_size(p->total_bytes).text,
                 100.0 * (double)done_bytes / (double)p->total_bytes);
    double rate = (double)done_bytes * 1e9 / (double)(now - p->start_ns);
    fprintf(stderr, WIPE_LINE "%s %s%s, %s/s", p->verb, phrase_size(done_bytes).text, share,
            phrase_size((uint64_t)rate).text);
}

void progress_end(progress *p)
{
    if (p->is_shown)
        fputs(WIPE_LINE, stderr);
    p->is_shown = false;
}
