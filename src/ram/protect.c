/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Copy-on-write. A stretch is idle, scheduled or being rescued, and whoever moves
 * it from the second state to the third makes the copy. Stretches are protected
 * and released whole, so that huge pages stay huge.
 */
#include "ram/region.h"

enum {
    IDLE,
    SCHEDULED,
    RESCUING,
};

static int set_protection(sb_region *region, uint64_t first_stretch, uint64_t count, bool protect)
{
    uint64_t pages =
        sb_min(count * SB_STRETCH_PAGES, region->pages - first_stretch * SB_STRETCH_PAGES);
    return sb_uffd_protect(region->uffd, sb_region_page(region, first_stretch, 0), pages * SB_PAGE,
                           protect);
}

int sb_region_protect(sb_region *region, uint64_t first_stretch, uint64_t count)
{
    /* The kernel first: a stale fault must not release a stretch that is yet to be protected. */
    int result = set_protection(region, first_stretch, count, true);
    if (result != 0) {
        set_protection(region, first_stretch, count, false);
        return result;
    }
    for (uint64_t i = 0; i < count; i++)
        atomic_store_explicit(&region->protection[first_stretch + i], SCHEDULED,
                              memory_order_release);
    return 0;
}

bool sb_region_is_protected(const sb_region *region, uint64_t stretch)
{
    return region->protection[stretch] != IDLE;
}

/* Returns the state that it found. */
static uint8_t try_release(sb_region *region, uint64_t stretch, bool for_guest)
{
    uint8_t state = SCHEDULED;
    if (!atomic_compare_exchange_strong(&region->protection[stretch], &state, RESCUING))
        return state;
    region->rescue(region->rescue_opaque, stretch, for_guest);
    set_protection(region, stretch, 1, false);

    SB_LOCKED(&region->lock);
    region->protection[stretch] = IDLE;
    pthread_cond_broadcast(&region->rescued);
    return SCHEDULED;
}

void sb_region_release(sb_region *region, uint64_t stretch, bool for_guest)
{
    if (try_release(region, stretch, for_guest) != RESCUING)
        return;
    SB_LOCKED(&region->lock);
    while (region->protection[stretch] == RESCUING)
        pthread_cond_wait(&region->rescued, &region->lock);
}

void sb_region_on_write(sb_region *region, uint64_t page)
{
    /*
     * A rescue in progress wakes the writer when it ends. A fault on an idle
     * stretch is stale, and unprotecting it could undo the next checkpoint's work.
     */
    if (try_release(region, page / SB_STRETCH_PAGES, true) == IDLE)
        sb_uffd_wake(region->uffd, region->address + page * SB_PAGE, SB_PAGE);
}
