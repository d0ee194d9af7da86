/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Chooses which of a line of checkpoints a bisection tries. It knows them only by their index, and
 * tries none twice. A search is for one thread at a time.
 */
#ifndef SB_MACHINE_EXEC_SEARCH_H
#define SB_MACHINE_EXEC_SEARCH_H

#include "util/base.h"

typedef enum sb_verdict {
    SB_UNTRIED,
    SB_GOOD,
    SB_BAD,
    SB_SKIPPED,
} sb_verdict;

#define SB_NO_INDEX SIZE_MAX

typedef struct sb_search {
    size_t count;
    uint8_t *verdicts; /* the caller's: one sb_verdict for each */
    /* Sets the verdict. A result other than 0 ends the search. */
    int (*try)(void *opaque, size_t index);
    void *opaque;
    size_t good, bad; /* SB_NO_INDEX, or a good one; and the first after it that is known as bad */
} sb_search;

/*
 * Narrows `good` and `bad` down until only skipped ones lie between them. If `good` is SB_NO_INDEX
 * it first looks for one, and leaves it so if a few dozen trials find none.
 */
int sb_search_run(sb_search *search);

#endif
