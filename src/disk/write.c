/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Changing an overlay. Whole pages need nothing of what they replace. A page that
 * is changed in part, an *edge*, is read and merged without the lock, and the
 * change starts over if another has reached that page in the meantime.
 */
#include "disk/read.h"

#include "util/error.h"

#define START_OVER 2
_Static_assert(START_OVER != SBCKPT_PENDING, "both pass through SB_TRY");

typedef struct disk_change {
    uint64_t offset, length;
    const sb_vector *vector; /* or NULL for zeros */
    bool resizes;            /* to `offset`; the zeros are for what a shrinking disk loses */
} disk_change;

typedef struct page_edge {
    uint64_t page;
    sb_view view;
    bool has_slot; /* if not, the page has become zeros */
    sb_slot slot;
} page_edge;

/* One attempt at a change, and what it holds. */
typedef struct change_attempt {
    const sb_access *access;
    const disk_change *change;
    sb_slots *slots;
    uint64_t size_bytes;
    page_edge edges[2];
    size_t edge_count;
    uint64_t first, count; /* the whole pages */
    sb_slot *list;         /* their slots, once taken */
    sb_map old;            /* keeps the slots of a long range from being freed under the lock */
} change_attempt;

static void attempt_release(change_attempt *attempt)
{
    for (size_t i = 0; i < attempt->edge_count; i++) {
        sb_view_release(&attempt->edges[i].view);
        if (attempt->edges[i].has_slot)
            sb_slots_release(attempt->slots, attempt->edges[i].slot, 1);
    }
    if (attempt->list)
        sb_slots_release_list(attempt->slots, attempt->list, attempt->count);
    free(attempt->list);
    sb_map_clear(&attempt->old);
}

static int edge_add(change_attempt *attempt, uint64_t page)
{
    if (attempt->edge_count > 0 && attempt->edges[0].page == page)
        return 0;
    page_edge *edge = &attempt->edges[attempt->edge_count++];
    edge->page = page;
    return sb_view_take(&edge->view, attempt->access->overlay, page * SB_PAGE, SB_PAGE,
                        attempt->access->error);
}

static int attempt_plan(change_attempt *attempt)
{
    sb_overlay *overlay = attempt->access->overlay;
    const disk_change *change = attempt->change;
    SB_LOCKED(&overlay->lock);
    attempt->slots = overlay->live.map.slots;
    attempt->size_bytes = overlay->live.size_bytes;
    if (!change->resizes)
        SB_TRY(sb_overlay_check(overlay, change->offset, change->length, attempt->access->error));
    if (change->length == 0 || change->offset >= attempt->size_bytes)
        return 0;

    uint64_t end = change->offset + change->length;
    attempt->first = sb_pages_in(change->offset);
    attempt->count = sb_max(end / SB_PAGE, attempt->first) - attempt->first;
    if (change->offset % SB_PAGE)
        SB_TRY(edge_add(attempt, change->offset / SB_PAGE));
    return end % SB_PAGE ? edge_add(attempt, end / SB_PAGE) : 0;
}

static int edge_fill(const change_attempt *attempt, page_edge *edge)
{
    const disk_change *change = attempt->change;
    uint8_t data[SB_PAGE];
    sb_vector page = {&(struct iovec){data, SB_PAGE}, 1};
    SB_TRY(sb_view_read(&edge->view, attempt->access, page));

    uint64_t start = sb_max(edge->page * SB_PAGE, change->offset);
    uint64_t length = sb_min((edge->page + 1) * SB_PAGE, change->offset + change->length) - start;
    if (change->vector)
        sb_vector_get(*change->vector, start - change->offset, data + start % SB_PAGE, length);
    else
        memset(data + start % SB_PAGE, 0, length);
    if (sb_is_zero(data, SB_PAGE))
        return 0;

    SB_TRY(sb_slots_take(attempt->slots, &edge->slot, 1, attempt->access->error));
    edge->has_slot = true;
    return sb_slots_write(attempt->slots, &edge->slot, 1, page, 0, attempt->access->error);
}

static int whole_pages_fill(change_attempt *attempt)
{
    sbckpt_error *error = attempt->access->error;
    SB_AUTO_FREE sb_slot *list = malloc(attempt->count * sizeof(*list));
    if (!list)
        return sb_fail_memory(error);
    SB_TRY(sb_slots_take(attempt->slots, list, attempt->count, error));
    attempt->list = SB_STEAL(list);
    return sb_slots_write(attempt->slots, attempt->list, attempt->count, *attempt->change->vector,
                          attempt->first * SB_PAGE - attempt->change->offset, error);
}

static bool attempt_is_current(const change_attempt *attempt, const sb_overlay *overlay)
{
    for (size_t i = 0; i < attempt->edge_count; i++)
        if (!sb_view_is_current(&attempt->edges[i].view, overlay))
            return false;
    return attempt->size_bytes == overlay->live.size_bytes;
}

static int attempt_install(change_attempt *attempt)
{
    sb_overlay *overlay = attempt->access->overlay;
    sb_contents *live = &overlay->live;
    SB_LOCKED(&overlay->lock);
    if (!attempt_is_current(attempt, overlay))
        return START_OVER;
    if (!attempt->list && attempt->count > SB_LOCKED_PAGES_MAX)
        attempt->old = sb_map_copy(&live->map);
    overlay->changed_generation = live->generation;
    bool fits =
        sb_map_set(&live->map, attempt->first, attempt->count, attempt->list, live->generation);
    for (size_t i = 0; i < attempt->edge_count && fits; i++) {
        const page_edge *edge = &attempt->edges[i];
        fits = sb_map_set(&live->map, edge->page, 1, edge->has_slot ? &edge->slot : NULL,
                          live->generation);
    }
    if (!fits)
        return sb_fail_memory(attempt->access->error);
    if (attempt->change->resizes)
        live->size_bytes = attempt->change->offset;
    return 0;
}

static int change_try(const sb_access *access, const disk_change *change)
{
    SB_CLEANUP(attempt_release) change_attempt attempt = {access, change};
    SB_TRY(attempt_plan(&attempt));
    if (change->resizes ? change->offset == attempt.size_bytes : change->length == 0)
        return 0;
    if (change->vector && !access->may_wait && sb_slots_are_congested(attempt.slots))
        return SBCKPT_PENDING;
    for (size_t i = 0; i < attempt.edge_count; i++)
        SB_TRY(edge_fill(&attempt, &attempt.edges[i]));
    if (change->vector && attempt.count > 0)
        SB_TRY(whole_pages_fill(&attempt));
    return attempt_install(&attempt);
}

static int change_apply(const sb_access *access, disk_change change)
{
    int result = START_OVER;
    while (result == START_OVER)
        result = change_try(access, &change);
    return result;
}

int sb_overlay_write(const sb_access *access, uint64_t offset, uint64_t length,
                     const sb_vector *vector)
{
    return change_apply(access, (disk_change){offset, length, vector, false});
}

int sb_overlay_resize(const sb_access *access, uint64_t size_bytes)
{
    if (size_bytes > SBCKPT_VOLUME_BYTES_MAX)
        return sb_fail(access->error, -EINVAL, "a disk cannot be larger than 4 PiB");
    return change_apply(
        access, (disk_change){size_bytes, SBCKPT_VOLUME_BYTES_MAX - size_bytes, NULL, true});
}
