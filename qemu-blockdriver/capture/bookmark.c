/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Takes bookmarks while the replay mutex keeps the vCPU out, and lays them. */
#include "qemu/osdep.h"
#include "exec/cpu-common.h"
#include "qemu/timer.h"
#include "sbckpt/capture/bookmark.h"
#include "sbckpt/capture/state.h"
#include "sbckpt/machine/guest-clocks.h"
#include "sbckpt/machine/ram.h"
#include "system/replay.h"

#define PAGE_BYTES SBCKPT_PAGE_BYTES

static uint64_t kept_bytes;

static void contents_forget(void *contents)
{
    kept_bytes -= PAGE_BYTES;
}

static void contents_release(void *contents)
{
    g_rc_box_release_full(contents, contents_forget);
}

void sbqemu_bookmark_free(void *opaque)
{
    SbckptBookmark *bookmark = opaque;

    g_bytes_unref(bookmark->state);
    sbqemu_replay_position_free(bookmark->position);
    g_array_unref(bookmark->pages);
    g_ptr_array_unref(bookmark->contents);
    g_free(bookmark);
}

static uint8_t *ram_address(const SbckptPage *page)
{
    return (uint8_t *)qemu_ram_get_host_addr(page->block) + page->offset;
}

static struct iovec disk_vector(const SbckptPage *page, void *data)
{
    return (struct iovec) {
        data, MIN(PAGE_BYTES, sbckpt_disk_size(page->disk) - page->offset),
    };
}

/* @old is what the page held in an earlier bookmark, or NULL. */
static void *contents_take(const SbckptPage *page, void *old)
{
    uint8_t buffer[PAGE_BYTES];
    uint8_t *data = page->block ? ram_address(page) : buffer;

    if (page->disk) {
        struct iovec vector = disk_vector(page, memset(buffer, 0, PAGE_BYTES));

        if (sbckpt_disk_read(page->disk, page->offset, &vector, 1, NULL, NULL,
                             NULL) < 0) {
            return NULL;
        }
    }
    if (old && !memcmp(old, data, PAGE_BYTES)) {
        return g_rc_box_acquire(old);
    }
    if (kept_bytes >= SBCKPT_BOOKMARK_BYTES_MAX) {
        return NULL;
    }
    kept_bytes += PAGE_BYTES;
    return g_rc_box_dup(PAGE_BYTES, data);
}

/* The pages of an earlier bookmark are among ours, and in the same order. */
static bool pages_take(SbckptBookmark *bookmark, const SbckptBookmark *earlier)
{
    unsigned next = 0;

    for (unsigned i = 0; i < bookmark->pages->len; i++) {
        SbckptPage *page = &g_array_index(bookmark->pages, SbckptPage, i);
        bool was_written = earlier && next < earlier->pages->len &&
            !memcmp(page, &g_array_index(earlier->pages, SbckptPage, next),
                    sizeof(*page));
        void *contents = contents_take(page, was_written ?
                                       earlier->contents->pdata[next++] : NULL);

        if (!contents) {
            return false;
        }
        g_ptr_array_add(bookmark->contents, contents);
    }
    return true;
}

SbckptBookmark *sbqemu_bookmark_take(const SbckptBookmark *earlier)
{
    SbckptReplayPosition *position = sbqemu_replay_position_take();
    SbckptBookmark *bookmark;
    sbckpt_error error;
    GArray *pages;

    if (!position) {
        return NULL;
    }
    pages = sbqemu_compare_list_writes(SBCKPT_BOOKMARK_BYTES_MAX / PAGE_BYTES);
    if (!pages) {
        sbqemu_replay_position_free(position);
        return NULL;
    }
    bookmark = g_new0(SbckptBookmark, 1);
    g_strlcpy(bookmark->id, sbckpt_snapshot_get_info(sbqemu_replay_from())->id,
              sizeof(bookmark->id));
    bookmark->icount = replay_get_current_icount();
    bookmark->guest_time_ns = qemu_clock_get_ns(QEMU_CLOCK_VIRTUAL);
    bookmark->position = position;
    sbqemu_clocks_freeze();
    bookmark->state = sbqemu_state_take(&error);
    sbqemu_clocks_thaw();
    bookmark->pages = pages;
    bookmark->contents = g_ptr_array_new_full(bookmark->pages->len,
                                              contents_release);
    if (!bookmark->state || !pages_take(bookmark, earlier)) {
        g_clear_pointer(&bookmark, sbqemu_bookmark_free);
    }
    return bookmark;
}

void sbqemu_bookmark_lay_ram(const SbckptBookmark *bookmark)
{
    for (unsigned i = 0; i < bookmark->pages->len; i++) {
        SbckptPage *page = &g_array_index(bookmark->pages, SbckptPage, i);

        if (page->block) {
            memcpy(ram_address(page), bookmark->contents->pdata[i], PAGE_BYTES);
            sbqemu_ram_invalidate(page->block, page->offset, PAGE_BYTES);
        }
    }
}

void sbqemu_bookmark_lay_rest(const SbckptBookmark *bookmark)
{
    for (unsigned i = 0; i < bookmark->pages->len; i++) {
        SbckptPage *page = &g_array_index(bookmark->pages, SbckptPage, i);

        if (page->disk) {
            struct iovec vector =
                disk_vector(page, bookmark->contents->pdata[i]);
            sbckpt_error error;

            if (sbckpt_disk_write(page->disk, page->offset, &vector, 1, NULL,
                                  NULL, &error) < 0) {
                sbqemu_report_error_exit(&error);
            }
        }
        sbqemu_compare_note_write(page);
    }
    sbqemu_replay_position_restore(bookmark->position);
}
