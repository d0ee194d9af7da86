/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Fills the missing pages of hugetlb memory, which the kernel takes only a chunk at a time. */
#include "ram/region.h"
#include "reader/pages.h"
#include "util/error.h"

typedef struct huge_page {
    uint8_t data[SB_CHUNK_BYTES];
    uint64_t pages[SB_CHUNK_PAGES];
    sb_fingerprint hashes[SB_CHUNK_PAGES];
} huge_page;

/* It has no page of zeros to map. Nothing writes to these, so they take no memory. */
int sb_region_zero_huge(sb_region *region, uint64_t chunk)
{
    static uint8_t zeros[SB_CHUNK_BYTES];
    /* For a source that is not mapped, the kernel would need a spare huge page. */
    for (size_t at = 0; at < sizeof(zeros); at += SB_PAGE)
        (void)*(const volatile uint8_t *)&zeros[at];
    uint8_t *place = sb_region_page(region, chunk, 0);
    ssize_t result = sb_uffd_copy(region->uffd, place, zeros, sizeof(zeros));
    if (result == -EEXIST)
        sb_uffd_wake(region->uffd, place);
    return result > 0 || result == -EEXIST ? 0 : (int)result;
}

static void page_receive(void *opaque, size_t index, const void *data)
{
    if (data)
        memcpy(((huge_page *)opaque)->data + index * SB_PAGE, data, SB_PAGE);
}

static bool chunk_is_wanted(sb_region *region, const sbckpt_volume *origin, uint64_t chunk)
{
    SB_LOCKED(&region->lock);
    return sb_region_wants(region, origin, chunk * SB_CHUNK_PAGES);
}

static int chunk_load(sb_region *region, const sbckpt_volume *origin, uint64_t chunk,
                      bool *is_loaded, sbckpt_error *error)
{
    *is_loaded = false;
    if (!chunk_is_wanted(region, origin, chunk))
        return 0;
    SB_AUTO_FREE huge_page *huge = calloc(1, sizeof(*huge));
    if (!huge)
        return sb_fail_memory(error);
    for (size_t i = 0; i < SB_CHUNK_PAGES; i++)
        huge->pages[i] = chunk * SB_CHUNK_PAGES + i;
    SB_TRY(sb_volume_fetch(origin, huge->pages, SB_CHUNK_PAGES, page_receive, huge, error));
    for (size_t i = 0; i < SB_CHUNK_PAGES; i++)
        huge->hashes[i] = sb_region_hash(region, huge->data + i * SB_PAGE);

    SB_LOCKED(&region->lock);
    if (!sb_region_wants(region, origin, huge->pages[0]))
        return 0;
    ssize_t copied =
        sb_uffd_copy(region->uffd, sb_region_page(region, chunk, 0), huge->data, SB_CHUNK_BYTES);
    if (copied < 0) {
        errno = (int)-copied;
        return sb_fail_errno(error, "cannot install a huge page of %s", region->name);
    }
    for (size_t i = 0; i < SB_CHUNK_PAGES; i++)
        sb_region_note_loaded(region, huge->pages[i], huge->hashes[i]);
    *is_loaded = true;
    return 0;
}

int sb_region_load_huge(sb_region *region, const sbckpt_volume *origin, uint64_t *pages,
                        size_t count, size_t *loaded, sbckpt_error *error)
{
    uint64_t chunk = UINT64_MAX;
    bool is_loaded = false;
    for (size_t i = 0; i < count; i++) {
        if (pages[i] / SB_CHUNK_PAGES != chunk) {
            chunk = pages[i] / SB_CHUNK_PAGES;
            SB_TRY(chunk_load(region, origin, chunk, &is_loaded, error));
        }
        if (is_loaded)
            pages[(*loaded)++] = pages[i];
    }
    return 0;
}
