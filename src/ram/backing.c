/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Asks /proc/self/pagemap, and then the block's file if it has one, which pages are untouched. */
#include "ram/backing.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "util/file.h"

#define PAGEMAP_PRESENT (UINT64_C(1) << 63)
#define PAGEMAP_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)
#define PAGEMAP_FILE (UINT64_C(1) << 61)

/*
 * Whether SEEK_DATA can be trusted to find holes. These file systems count a page that was
 * written through a mapping as data at once. Others may not, or sync the file to answer, and
 * hugetlbfs calls everything data.
 */
static bool tells_holes(const struct statfs *system)
{
    return system->f_type == TMPFS_MAGIC || system->f_type == EXT4_SUPER_MAGIC ||
           system->f_type == XFS_SUPER_MAGIC;
}

static void file_examine(const sbckpt_ram_block *block, sb_backing *backing)
{
    struct stat status;
    struct statfs system;
    if (fstat(block->fd, &status) != 0 || !S_ISREG(status.st_mode) ||
        fstatfs(block->fd, &system) != 0)
        return;
    backing->kind = tells_holes(&system) ? SB_BACKING_SPARSE : SB_BACKING_FILE;
    backing->is_huge = system.f_type == HUGETLBFS_MAGIC && system.f_bsize == SB_CHUNK_BYTES &&
                       block->size_bytes % SB_CHUNK_BYTES == 0;
    if (backing->is_huge || system.f_type == TMPFS_MAGIC) {
        backing->can_protect = block->file_use != SBCKPT_FILE_WRITTEN_BY_OTHERS;
        backing->can_drop = block->file_use == SBCKPT_FILE_OWN;
    }
}

sb_backing sb_backing_of(const sbckpt_ram_block *theirs)
{
    sbckpt_ram_block block;
    if (sb_options_load(&block, sizeof(block), theirs, NULL) != 0)
        return (sb_backing){SB_BACKING_UNKNOWN};
    sb_backing backing = {SB_BACKING_UNKNOWN, block.address, block.fd, block.file_offset_bytes};
    if (block.anonymous) {
        backing.kind = SB_BACKING_ANONYMOUS;
        backing.can_protect = backing.can_drop = true;
    } else if (block.has_file) {
        file_examine(&block, &backing);
    }
    return backing;
}

/* A private mapping needs both: its file has a page under each that was written. */
bool sb_backing_drop(const sb_backing *backing, uint64_t first_page, uint64_t count)
{
    uint64_t offset = first_page * SB_PAGE, length = count * SB_PAGE;
    return (!sb_backing_is_file(backing) ||
            fallocate(backing->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                      (off_t)(backing->offset_bytes + offset), (off_t)length) == 0) &&
           madvise((uint8_t *)backing->address + offset, length, MADV_DONTNEED) == 0;
}

int sb_pagemap_open(void)
{
    return open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
}

static bool pagemap_read(int pagemap_fd, const uint8_t *address, uint64_t chunk,
                         uint64_t entries[SB_CHUNK_PAGES])
{
    uint64_t first = (uintptr_t)address / SB_PAGE + chunk * SB_CHUNK_PAGES;
    size_t length = SB_CHUNK_PAGES * sizeof(*entries);
    return sb_file_read(pagemap_fd, entries, length, first * sizeof(*entries)) == (ssize_t)length;
}

/* A page that shows as swapped may be either, since the mark of a protected one looks the same. */
void sb_pagemap_classify(int pagemap_fd, const uint8_t *address, uint64_t chunk,
                         const sb_pageset *pages, sb_pageset *written, sb_pageset *unwritten)
{
    uint64_t entries[SB_CHUNK_PAGES];
    *written = *unwritten = (sb_pageset){0};
    if (sb_pageset_is_empty(pages) || !pagemap_read(pagemap_fd, address, chunk, entries))
        return;
    SB_EACH_PAGE (page, pages) {
        if (entries[page] & PAGEMAP_PRESENT)
            sb_pageset_add(entries[page] & PAGEMAP_FILE ? unwritten : written, page);
        else if ((entries[page] & PAGEMAP_PRESENT_OR_SWAPPED) == 0)
            sb_pageset_add(unwritten, page);
    }
}

static uint64_t file_offset(const sb_backing *backing, uint64_t chunk, unsigned page)
{
    return backing->offset_bytes + (chunk * SB_CHUNK_PAGES + page) * SB_PAGE;
}

/* Uses SEEK_DATA alone, because SEEK_HOLE takes time in proportion to the data that it passes. */
static sb_pageset seek_holes(const sb_backing *backing, uint64_t chunk, const sb_pageset *pages)
{
    sb_pageset holes = {0};
    uint64_t data_offset = 0;
    SB_EACH_PAGE (page, pages) {
        uint64_t offset = file_offset(backing, chunk, page);
        if (data_offset < offset + SB_PAGE) {
            off_t found = lseek(backing->fd, (off_t)offset, SEEK_DATA);
            data_offset = found >= 0 ? (uint64_t)found : errno == ENXIO ? UINT64_MAX : offset;
        }
        if (data_offset >= offset + SB_PAGE)
            sb_pageset_add(&holes, page);
    }
    return holes;
}

/* Unlike a mapping, read() gives the zeros of a hole without filling it. */
static sb_pageset read_zeros(const sb_backing *backing, uint64_t chunk, const sb_pageset *pages)
{
    sb_pageset zeros = {0};
    SB_EACH_PAGE (page, pages) {
        uint8_t data[SBCKPT_PAGE_BYTES];
        if (sb_file_read(backing->fd, data, sizeof(data), file_offset(backing, chunk, page)) ==
                sizeof(data) &&
            sb_is_zero(data, sizeof(data)))
            sb_pageset_add(&zeros, page);
    }
    return zeros;
}

bool sb_backing_find_untouched(const sb_backing *backing, int pagemap_fd, uint64_t chunk,
                               const sb_pageset *pages, sb_pageset *untouched)
{
    uint64_t entries[SB_CHUNK_PAGES];
    *untouched = (sb_pageset){0};
    if (backing->kind == SB_BACKING_UNKNOWN ||
        !pagemap_read(pagemap_fd, backing->address, chunk, entries))
        return false;

    SB_EACH_PAGE (page, pages)
        if ((entries[page] & PAGEMAP_PRESENT_OR_SWAPPED) == 0)
            sb_pageset_add(untouched, page);
    if (backing->kind == SB_BACKING_SPARSE)
        *untouched = seek_holes(backing, chunk, untouched);
    else if (backing->kind == SB_BACKING_FILE)
        *untouched = read_zeros(backing, chunk, untouched);
    return true;
}
