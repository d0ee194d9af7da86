/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Loads pages before a fault asks for them, because the program or a hint has named them. */
#include "ram/pager.h"

int sb_prefetch_pages(sbckpt_pager *pager, sb_region *region, const sbckpt_volume *origin,
                      uint64_t *pages, size_t count, uint8_t *buffer, sbckpt_error *error)
{
    for (size_t i = 0; i < count; i++)
        if (i == 0 || pages[i] / SB_CHUNK_PAGES != pages[i - 1] / SB_CHUNK_PAGES)
            SB_TRY(sb_region_survey(region, origin, pages[i] / SB_CHUNK_PAGES, error));
    size_t loaded;
    int result = sb_region_load(region, origin, pages, count, buffer, &loaded, error);
    sb_bucket_take(&pager->pace, loaded * SB_PAGE);
    pager->prefetched_pages += loaded;
    pager->loaded_pages += loaded;
    return result;
}

/* Returns a reference to the lazy region that has the name of `origin`, or NULL. */
static sb_region *find_lazy(sbckpt_pager *pager, const sbckpt_volume *origin)
{
    SB_LOCKED(&pager->lock);
    for (sb_region *region = pager->regions; region; region = region->next)
        if (region->lazy && strcmp(region->name, sbckpt_volume_name(origin)) == 0)
            return sb_region_ref(region);
    return NULL;
}

void sb_prefetch_hinted(void *pager, const sbckpt_volume *volume, uint64_t *pages, size_t count,
                        uint8_t *buffer)
{
    _Static_assert(SB_HINT_PAGES <= SB_CHUNK_PAGES, "a hint is loaded as one batch");
    sb_region *region = find_lazy(pager, volume);
    if (region)
        sb_prefetch_pages(pager, region, volume, pages, count, buffer, NULL);
    sb_region_unref(region);
}

/* By faults, which are retried, and end the process if a page cannot be had. */
void sb_pager_load_all(sbckpt_pager *pager, sb_region *region)
{
    if (region->absent_pages == 0)
        return;
    sb_loader_prefetch(pager->loader, region, 0, region->pages);
    for (uint64_t chunk = 0; chunk < region->chunks; chunk++) {
        sb_pageset absent;
        while (absent = sb_region_absent(region, chunk), !sb_pageset_is_empty(&absent))
            (void)*(const volatile uint8_t *)sb_region_page(region, chunk,
                                                            sb_pageset_find(&absent, 0, true));
    }
}

void sbckpt_pager_set_rate(sbckpt_pager *pager, uint64_t rate_bytes)
{
    pager->pace.rate = rate_bytes;
}

void sbckpt_pager_save_hints(sbckpt_pager *pager)
{
    if (!pager)
        return;
    pthread_mutex_lock(&pager->lock);
    sb_hints *hints = pager->hints;
    sbckpt_snapshot *owner = hints ? sbckpt_snapshot_ref(pager->origin) : NULL;
    pthread_mutex_unlock(&pager->lock);
    sb_hints_save(hints);
    sbckpt_snapshot_close(owner);
}
