/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Bisection that copes with skipped checkpoints, and with a start at which the command fails too.
 */
#include "machine/exec/search.h"

static int verdict_get(sb_search *search, size_t index)
{
    return search->verdicts[index] == SB_UNTRIED ? search->try(search->opaque, index) : 0;
}

/* A guest that is still booting is skipped, so the good ones are sought after any that is. */
static int good_seek_by_halves(sb_search *search)
{
    for (size_t first = 0; first < search->bad && search->good == SB_NO_INDEX;) {
        size_t middle = first + (search->bad - first) / 2;
        SB_TRY(verdict_get(search, middle));
        if (search->verdicts[middle] == SB_GOOD)
            search->good = middle;
        else if (search->verdicts[middle] == SB_BAD)
            search->bad = middle;
        else
            first = middle + 1;
    }
    return 0;
}

/* What was made late and then lost, such as a file, is good only for a stretch near the end. */
static int good_seek_by_strides(sb_search *search, bool from_end)
{
    for (size_t distance = 1; distance < search->count && search->good == SB_NO_INDEX;
         distance += (distance + 1) / 2) {
        size_t index = from_end ? search->count - 1 - distance : distance - 1;
        SB_TRY(verdict_get(search, index));
        if (search->verdicts[index] == SB_GOOD)
            search->good = index;
    }
    return 0;
}

/* The middle of the longest run that is untried, or SB_NO_INDEX. */
static size_t next_choose(const sb_search *search)
{
    size_t best = SB_NO_INDEX, longest = 0, length = 0;
    for (size_t i = search->good + 1; i < search->bad; i++) {
        length = search->verdicts[i] == SB_UNTRIED ? length + 1 : 0;
        if (length > longest) {
            longest = length;
            best = i - length / 2;
        }
    }
    return best;
}

int sb_search_run(sb_search *search)
{
    SB_TRY(good_seek_by_halves(search));
    SB_TRY(good_seek_by_strides(search, true));
    SB_TRY(good_seek_by_strides(search, false));
    if (search->good == SB_NO_INDEX)
        return 0;
    for (search->bad = search->good; search->verdicts[search->bad] != SB_BAD;)
        search->bad++;
    for (size_t index; (index = next_choose(search)) != SB_NO_INDEX;) {
        SB_TRY(verdict_get(search, index));
        if (search->verdicts[index] == SB_GOOD)
            search->good = index;
        else if (search->verdicts[index] == SB_BAD)
            search->bad = index;
    }
    return 0;
}
