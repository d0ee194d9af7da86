/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The pager's regions, and the thread that reads faults. That thread never reads the store. */
#include "ram/pager.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "util/error.h"
#include "util/units.h"

#define DEFAULT_TIMEOUT_NS (300 * SB_SECOND)

int sbckpt_pager_new(const sbckpt_pager_options *theirs, sbckpt_pager **result, sbckpt_error *error)
{
    sbckpt_pager_options options;
    SB_TRY(sb_options_load(&options, sizeof(options), theirs, error));
    if (options.timeout_ns == 0) {
        options.timeout_ns = DEFAULT_TIMEOUT_NS;
        SB_TRY(sb_setting_duration("SBCKPT_TIMEOUT", &options.timeout_ns, error));
    }
    sbckpt_pager *pager = malloc(sizeof(*pager));
    if (!pager)
        return sb_fail_memory(error);
    *pager = (sbckpt_pager){
        .options = options, .lock = PTHREAD_MUTEX_INITIALIZER, .uffd.fd = -1, .stop_fd = -1};
    *result = pager;
    return 0;
}

/* Under the lock. */
static void drop(sb_region **link)
{
    sb_region *region = *link;
    *link = region->next;
    sb_region_retire(region);
    sb_region_unref(region);
}

void sbckpt_pager_free(sbckpt_pager *pager)
{
    if (!pager)
        return;
    if (pager->uffd.fd >= 0) {
        eventfd_write(pager->stop_fd, 1);
        pthread_join(pager->thread, NULL);
    }
    sb_hints_stop(pager->hints);
    sb_loader_free(pager->loader);
    while (pager->regions)
        drop(&pager->regions);
    sb_close_pointer(&pager->uffd.fd);
    sb_close_pointer(&pager->stop_fd);
    sbckpt_snapshot_close(pager->origin);
    sbckpt_store_close(pager->store);
    free(pager);
}

/* The link to the region that has `address`, or the list's last link. Under the lock. */
static sb_region **link_to(sbckpt_pager *pager, const void *address)
{
    sb_region **link = &pager->regions;
    while (*link && (uintptr_t)address - (uintptr_t)(*link)->address >= (*link)->pages * SB_PAGE)
        link = &(*link)->next;
    return link;
}

/* The part of a range that lies in the region where it starts, if there is one. */
typedef struct span {
    sb_region *region;
    uint64_t first, end;
} span;

static void span_release(span *pages)
{
    sb_region_unref(pages->region);
}

#define AUTO_SPAN SB_CLEANUP(span_release)

static span span_find(sbckpt_pager *pager, const void *address, size_t length_bytes)
{
    if (!pager || length_bytes == 0)
        return (span){0};
    SB_LOCKED(&pager->lock);
    sb_region *region = *link_to(pager, address);
    if (!region)
        return (span){0};
    uint64_t offset = (uintptr_t)address - (uintptr_t)region->address;
    uint64_t end = offset + sb_min(length_bytes, region->pages * SB_PAGE - offset);
    return (span){sb_region_ref(region), offset / SB_PAGE, sb_pages_in(end)};
}

void sb_pager_fail(sbckpt_pager *pager, const sbckpt_error *cause)
{
    if (!atomic_exchange(&pager->has_failed, true))
        pager->options.on_fatal(pager->options.opaque, cause);
}

/* In shared memory, protection leaves a mark where no page is mapped, and zeros cannot replace it.
 */
int sb_pager_refill(sb_region *region, uint64_t page, sbckpt_error *error)
{
    uint64_t chunk = page / SB_CHUNK_PAGES;
    if ((region->share || sb_backing_is_file(&region->backing)) &&
        sb_region_is_protected(region, chunk)) {
        sb_pageset absent = sb_region_absent(region, chunk);
        if (!sb_pageset_has(&absent, page % SB_CHUNK_PAGES))
            sb_region_release(region, chunk, true);
    }
    return sb_region_refill(region, page, error);
}

static void answer(sbckpt_pager *pager, const sb_fault *fault)
{
    AUTO_SPAN span page = span_find(pager, fault->address, SB_PAGE);
    if (!page.region || !(fault->is_protected || page.region->lazy)) {
        sb_uffd_wake(&pager->uffd, fault->address); /* its block has been forgotten */
    } else if (fault->is_protected) {
        pager->write_faults++;
        sb_region_on_write(page.region, page.first);
    } else {
        pager->faults++;
        sbckpt_error error;
        int result = sb_pager_refill(page.region, page.first, &error);
        if (result == -EAGAIN)
            sb_loader_fault(pager->loader, page.region, page.first);
        else if (result != 0)
            sb_pager_fail(pager, &error);
    }
}

static void *answer_faults(void *opaque)
{
    sbckpt_pager *pager = opaque;
    struct pollfd fds[] = {{pager->uffd.fd, POLLIN}, {pager->stop_fd, POLLIN}};
    while (poll(fds, SB_COUNT(fds), -1) < 0 || fds[1].revents == 0) {
        sb_fault faults[16];
        size_t count = sb_uffd_read(&pager->uffd, faults, SB_COUNT(faults));
        for (size_t i = 0; i < count; i++)
            answer(pager, &faults[i]);
    }
    return NULL;
}

static int start_answering(sbckpt_pager *pager, sbckpt_error *error)
{
    if (pager->options.no_userfaultfd)
        return sb_fail(error, -EPERM, "userfaultfd is turned off");
    pager->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (pager->stop_fd < 0)
        return sb_fail_errno(error, "cannot start the pager");
    SB_TRY(sb_uffd_open(&pager->uffd, pager->options.allow_user_mode, error));
    int result = sb_thread_start(&pager->thread, "sbckpt-pager", answer_faults, pager, error);
    if (result != 0) {
        close(pager->uffd.fd);
        pager->uffd = (sb_uffd){.fd = -1};
    }
    return result;
}

int sb_pager_connect(sbckpt_pager *pager, sbckpt_error *error)
{
    SB_LOCKED(&pager->lock);
    if (!pager->tried_uffd)
        start_answering(pager, &pager->uffd_failure);
    pager->tried_uffd = true;
    return pager->uffd.fd >= 0 ? 0 : sb_fail_with(error, &pager->uffd_failure);
}

void sb_pager_add(sbckpt_pager *pager, sb_region *region)
{
    SB_LOCKED(&pager->lock);
    region->next = pager->regions;
    pager->regions = region;
}

static bool is_same_block(const sb_region *region, const sbckpt_ram_block *block)
{
    return region->address == block->address && region->pages * SB_PAGE == block->size_bytes &&
           block->name && strcmp(region->name + strlen("ram/"), block->name) == 0;
}

int sb_pager_adopt(sbckpt_pager *pager, const sbckpt_ram_block *block, sb_region **result,
                   sbckpt_error *error)
{
    bool can_protect = sb_pager_connect(pager, NULL) == 0 && pager->uffd.can_protect;
    SB_LOCKED(&pager->lock);
    sb_region **link = link_to(pager, block->address);
    if (!*link || !is_same_block(*link, block)) {
        if (*link && (*link)->lazy)
            return sb_fail(error, -EINVAL, "%s has changed its size or name since it was restored",
                           (*link)->name);
        sb_region *region;
        SB_TRY(sb_region_new(block, &region, error));
        if (*link)
            drop(link);
        region->next = *link;
        *link = region;
    }
    sb_region *region = *link;
    if (can_protect && !region->uffd && region->backing.can_protect &&
        region->pages >= SB_CHUNK_PAGES &&
        sb_uffd_register(&pager->uffd, region->address, block->size_bytes, SB_UFFD_PROTECTED) == 0)
        region->uffd = &pager->uffd;
    *result = sb_region_ref(region);
    return 0;
}

static bool region_has_origin(sb_region *region)
{
    SB_LOCKED(&region->lock);
    return region->origin != NULL;
}

void sb_pager_disown(sbckpt_pager *pager)
{
    SB_LOCKED(&pager->lock);
    for (sb_region **link = &pager->regions; *link;) {
        if (region_has_origin(*link))
            link = &(*link)->next;
        else
            drop(link);
    }
}

void sbckpt_pager_expose(sbckpt_pager *pager, void *address)
{
    AUTO_SPAN span pages = span_find(pager, address, SB_PAGE);
    if (!pages.region)
        return;
    pages.region->is_exposed = true;
    for (uint64_t chunk = 0; chunk < pages.region->chunks; chunk++)
        sb_region_release(pages.region, chunk, true);
    sb_pager_load_all(pager, pages.region);
}

void sbckpt_pager_forget(sbckpt_pager *pager, void *address)
{
    if (!pager)
        return;
    SB_LOCKED(&pager->lock);
    sb_region **link = link_to(pager, address);
    if (*link)
        drop(link);
}

sbckpt_snapshot *sb_pager_origin(sbckpt_pager *pager)
{
    SB_LOCKED(&pager->lock);
    return pager->origin;
}

void sbckpt_pager_prefetch(sbckpt_pager *pager, const void *address, size_t length_bytes)
{
    AUTO_SPAN span pages = span_find(pager, address, length_bytes);
    if (pages.region && pages.region->lazy)
        sb_loader_prefetch(pager->loader, pages.region, pages.first, pages.end);
}

void sbckpt_pager_touch(sbckpt_pager *pager, const void *address, size_t length_bytes)
{
    if (!pager || !atomic_load_explicit(&pager->user_mode, memory_order_relaxed))
        return;
    /* Reading is enough: the kernel itself copies a zero page that it has to write to. */
    uintptr_t end = (uintptr_t)address + length_bytes;
    for (uintptr_t place = (uintptr_t)address; place < end; place = (place | (SB_PAGE - 1)) + 1)
        (void)*(const volatile uint8_t *)place;

    AUTO_SPAN span pages = span_find(pager, address, length_bytes);
    for (uint64_t chunk = pages.first / SB_CHUNK_PAGES; chunk < sb_chunks_in(pages.end); chunk++) {
        sb_pageset range = sb_pageset_range(chunk, pages.first, pages.end);
        sb_region_privatize(pages.region, chunk, &range);
    }
}

void sbckpt_pager_forget_writes(sbckpt_pager *pager)
{
    if (!pager)
        return;
    SB_LOCKED(&pager->lock);
    for (sb_region *region = pager->regions; region; region = region->next)
        region->is_tracked = false;
}

void sbckpt_pager_discard_begin(sbckpt_pager *pager, void *address, size_t length_bytes)
{
    AUTO_SPAN span pages = span_find(pager, address, length_bytes);
    if (pages.region)
        sb_region_discard_begin(pages.region, pages.first, pages.end);
}

void sbckpt_pager_discard_end(sbckpt_pager *pager, void *address, size_t length_bytes)
{
    AUTO_SPAN span pages = span_find(pager, address, length_bytes);
    if (pages.region)
        sb_region_discard_end(pages.region, pages.first, pages.end);
}

bool sbckpt_pager_is_waiting(sbckpt_pager *pager)
{
    return pager && pager->waiting_faults > 0;
}

void sbckpt_pager_get_status(sbckpt_pager *pager, sbckpt_pager_status *theirs)
{
    SB_LOCKED(&pager->lock);
    sbckpt_pager_status status = {
        .origin = pager->origin ? pager->origin_id : NULL,
        .load = pager->load,
        .user_mode = pager->user_mode,
        .loaded_pages = pager->loaded_pages,
        .prefetched_pages = pager->prefetched_pages,
        .faults = pager->faults,
        .store_faults = pager->store_faults,
        .store_wait_ns = pager->store_wait_ns,
        .write_faults = pager->write_faults,
    };
    for (sb_region *region = pager->regions; region; region = region->next) {
        status.total_pages += region_has_origin(region) ? region->pages : 0;
        status.shared_pages += region->borrowed_pages;
        status.absent_pages += region->absent_pages;
    }
    sb_status_store(theirs, &status, sizeof(status));
}
