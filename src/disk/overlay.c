/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opens, freezes and rebases overlays. read.c and write.c serve their requests. */
#include "disk/overlay.h"

#include "util/error.h"

/* Comes before the locks of several overlays, so that their order does not matter. */
static pthread_mutex_t several_lock = PTHREAD_MUTEX_INITIALIZER;

static const sbckpt_volume *base_hold(const sbckpt_volume *base)
{
    sbckpt_snapshot_ref(sbckpt_volume_snapshot(base));
    return base;
}

int sb_overlay_open(const sbckpt_volume *base, bool writable, sb_overlay **overlay,
                    sbckpt_error *error)
{
    SB_AUTO_FREE sb_overlay *made = calloc(1, sizeof(*made));
    if (!made)
        return sb_fail_memory(error);
    if (writable)
        SB_TRY(sb_slots_open(&made->live.map.slots, error));
    made->holders = 1;
    made->store = sbckpt_snapshot_get_store(sbckpt_volume_snapshot(base));
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->cut_settled, NULL);
    made->live.base = base_hold(base);
    made->live.size_bytes = sbckpt_volume_size(base);
    made->live.generation = 1;
    *overlay = SB_STEAL(made);
    return 0;
}

sb_overlay *sb_overlay_ref(sb_overlay *overlay)
{
    overlay->holders++;
    return overlay;
}

void sb_overlay_close(sb_overlay *overlay)
{
    if (!overlay || --overlay->holders > 0)
        return;
    sb_contents_release(&overlay->live);
    sb_slots_close(overlay->live.map.slots);
    free(overlay);
}

int sb_overlay_check(const sb_overlay *overlay, uint64_t offset, uint64_t length,
                     sbckpt_error *error)
{
    uint64_t size_bytes = overlay->live.size_bytes;
    if (offset <= size_bytes && length <= size_bytes - offset)
        return 0;
    return sb_fail(error, -EINVAL,
                   "%" PRIu64 " bytes at %" PRIu64 " are past the end of a disk of %" PRIu64
                   " bytes",
                   length, offset, size_bytes);
}

static void overlays_lock(sb_overlay *const *overlays, size_t count)
{
    if (count > 1)
        pthread_mutex_lock(&several_lock);
    for (size_t i = 0; i < count; i++)
        pthread_mutex_lock(&overlays[i]->lock);
    if (count > 1)
        pthread_mutex_unlock(&several_lock);
}

void sb_overlays_freeze(sb_overlay *const *overlays, size_t count, sb_contents *frozen)
{
    overlays_lock(overlays, count);
    for (size_t i = 0; i < count; i++) {
        sb_contents *live = &overlays[i]->live;
        frozen[i] = *live;
        frozen[i].base = base_hold(live->base);
        frozen[i].map = sb_map_copy(&live->map);
        live->generation++;
        pthread_mutex_unlock(&overlays[i]->lock);
    }
}

sb_contents sb_overlay_freeze(sb_overlay *overlay)
{
    sb_contents frozen;
    sb_overlays_freeze(&overlay, 1, &frozen);
    return frozen;
}

void sb_contents_release(sb_contents *frozen)
{
    sb_map_clear(&frozen->map);
    if (frozen->base)
        sbckpt_snapshot_close(sbckpt_volume_snapshot(SB_STEAL(frozen->base)));
}

void sb_overlays_reset(sb_overlay *const *overlays, size_t count, sb_contents *contents)
{
    overlays_lock(overlays, count);
    for (size_t i = 0; i < count; i++) {
        sb_overlay *overlay = overlays[i];
        sb_contents old = overlay->live;
        overlay->live = (sb_contents){.base = base_hold(contents[i].base),
                                      .base_generation = old.generation,
                                      .map.slots = old.map.slots,
                                      .size_bytes = sbckpt_volume_size(contents[i].base),
                                      .generation = old.generation + 1};
        overlay->changed_generation = overlay->live.generation;
        contents[i] = old;
        pthread_mutex_unlock(&overlay->lock);
    }
}

static void base_replace(sb_overlay *overlay, const sbckpt_volume *base, uint64_t generation)
{
    SB_AUTO_CONTENTS sb_contents old = {0}; /* released after the lock */
    SB_LOCKED(&overlay->lock);
    if (overlay->live.base_generation > generation)
        return;
    old.base = overlay->live.base;
    overlay->live.base = base_hold(base);
    overlay->live.base_generation = generation;
}

void sb_overlay_rebase(sb_overlay *overlay, const sbckpt_volume *base, const sb_contents *frozen)
{
    base_replace(overlay, base, frozen->generation);
    for (uint64_t page = 0; page < SB_MAP_PAGES;) {
        sb_run run = sb_map_find(&frozen->map, page, SB_MAP_PAGES, 0);
        uint64_t end = page + run.count;
        for (; run.kind == SB_RUN_LOCAL && page < end; page += SB_LOCKED_PAGES_MAX) {
            SB_LOCKED(&overlay->lock);
            sb_map_forget(&overlay->live.map, page, sb_min(end - page, SB_LOCKED_PAGES_MAX),
                          frozen->generation);
        }
        page = end;
    }
}

void sb_overlay_note_published(sb_overlay *overlay, const sb_contents *frozen, const char *id)
{
    const char *at = strrchr(id, '@');
    uint64_t number = at ? strtoull(at + 1, NULL, 10) : 0;
    SB_LOCKED(&overlay->lock);
    if (number > overlay->published_number) {
        overlay->published_number = number;
        overlay->published_generation = frozen->generation;
        overlay->published_skipped_free = frozen->skipped_free;
    }
}

bool sb_overlay_is_ahead_of(sb_overlay *overlay, uint64_t number)
{
    SB_LOCKED(&overlay->lock);
    if (number != overlay->published_number)
        return overlay->changed_generation > 0;
    return overlay->changed_generation > overlay->published_generation ||
           (overlay->published_skipped_free && !overlay->skips_free);
}
