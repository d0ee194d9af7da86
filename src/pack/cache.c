/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The node cache's files, and the bound on their size. Each process counts what it adds in a shared
 * ledger, and has a ticker that evicts the least recently used packs when the cache is nearly full.
 * A file's modification time says when it was last used.
 */
#include "pack/cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "util/file.h"
#include "util/limit.h"
#include "util/units.h"

/*
 * The size of this file counts the pages in use. A writer appends to it before
 * it writes, which is atomic, takes no lock, and errs high if the writer dies.
 */
#define LEDGER "ledger"
#define TOUCH_PERIOD_S 10

struct sb_cache {
    uint64_t store_id, limit_bytes;
    int folder, ledger;
    sb_ticker sweeper;
};

typedef struct resident {
    char name[64];
    int64_t used_ns;
    uint64_t bytes;
} resident;

typedef struct census {
    resident *items;
    size_t count, capacity;
    uint64_t bytes;
} census;

static uint64_t ledger_bytes(const sb_cache *cache)
{
    struct stat status;
    return fstat(cache->ledger, &status) == 0 ? (uint64_t)status.st_size * SB_PAGE : 0;
}

static bool census_take(const sb_cache *cache, DIR *folder, census *found)
{
    for (const char *name; (name = sb_listing_next(folder));) {
        struct stat status;
        if (!strstr(name, SB_PACK_PREFIX) || strlen(name) >= sizeof(found->items->name) ||
            fstatat(cache->folder, name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        if (!SB_ARRAY_GROW(found->items, found->capacity, found->count))
            return false;
        resident *file = &found->items[found->count++];
        stpcpy(file->name, name);
        file->used_ns = status.st_mtim.tv_sec * (int64_t)SB_SECOND + status.st_mtim.tv_nsec;
        file->bytes = sb_max((uint64_t)status.st_blocks * 512, SB_PAGE);
        found->bytes += file->bytes;
    }
    return true;
}

static int age_order(const void *a, const void *b)
{
    return sb_compare((uint64_t)((const resident *)a)->used_ns,
                      (uint64_t)((const resident *)b)->used_ns);
}

static void oldest_evict(const sb_cache *cache, census *found)
{
    SB_SORT(found, age_order);
    for (size_t i = 0; i < found->count && found->bytes > cache->limit_bytes / 4 * 3; i++)
        if (unlinkat(cache->folder, found->items[i].name, 0) == 0 || errno == ENOENT)
            found->bytes -= found->items[i].bytes;
}

static bool is_nearly_full(const sb_cache *cache, uint64_t bytes)
{
    return bytes > cache->limit_bytes / 8 * 7;
}

/*
 * Evicts the least recently used packs, and corrects the ledger. A lock on the folder keeps this to
 * one process at a time.
 */
static void cache_sweep(void *opaque)
{
    const sb_cache *cache = opaque;
    uint64_t before = ledger_bytes(cache);
    if (!is_nearly_full(cache, before))
        return;
    SB_AUTO_LISTING DIR *folder = sb_listing_open(cache->folder, ".");
    SB_AUTO_ARRAY census found = {0};
    if (!folder || flock(dirfd(folder), LOCK_EX | LOCK_NB) < 0 ||
        !census_take(cache, folder, &found))
        return;
    oldest_evict(cache, &found);
    uint64_t after = ledger_bytes(cache), added = after - sb_min(before, after);
    TEMP_FAILURE_RETRY(ftruncate(cache->ledger, (off_t)sb_pages_in(found.bytes + added)));
}

/* Counts pages that are about to be written. Returns false if the cache has no room for them. */
static bool space_charge(sb_cache *cache, uint64_t pages)
{
    static const char marks[1024];
    uint64_t bytes = ledger_bytes(cache) + pages * SB_PAGE;
    if (is_nearly_full(cache, bytes))
        sb_ticker_kick(&cache->sweeper);
    if (bytes > cache->limit_bytes)
        return false;
    SB_WITHOUT_SIGXFSZ;
    while (pages > 0) {
        ssize_t put = write(cache->ledger, marks, sb_min(pages, sizeof(marks)));
        if (put <= 0)
            return false;
        pages -= (uint64_t)put;
    }
    return true;
}

/* Checksums are no defence against a forger, so nobody else may have a hand in the folder. */
static int folder_open(sb_cache *cache, sbckpt_error *error)
{
    SB_TRY(sb_cache_folder_open("packs", &cache->folder, error));
    cache->ledger = openat(cache->folder, LEDGER, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    return cache->ledger < 0 ? sb_fail_errno(error, "cannot write in SBCKPT_CACHE") : 0;
}

/*
 * Takes at most half of the disk's room, since spill files are likely there too, and matter more.
 */
static void limit_fit(sb_cache *cache)
{
    struct statvfs disk;
    if (fstatvfs(cache->folder, &disk) == 0)
        cache->limit_bytes =
            sb_min(cache->limit_bytes,
                   ((uint64_t)disk.f_bavail * disk.f_frsize + ledger_bytes(cache)) / 2);
}

int sb_cache_open(uint64_t store_id, sb_clock *clock, sb_cache **result, sbckpt_error *error)
{
    uint64_t limit_bytes = 10 * SB_GIB;
    *result = NULL;
    SB_TRY(sb_setting_size("SBCKPT_CACHE_SIZE", &limit_bytes, error));
    if (limit_bytes == 0)
        return 0;
    sb_cache *cache = malloc(sizeof(*cache));
    if (!cache)
        return sb_fail_memory(error);
    *cache = (sb_cache){store_id, limit_bytes, -1, -1};

    int code = folder_open(cache, error);
    if (code == 0) {
        limit_fit(cache);
        code = sb_ticker_start(&cache->sweeper, clock, 60 * SB_SECOND, cache_sweep, cache, error);
    }
    if (code != 0)
        sb_cache_close(SB_STEAL(cache));
    *result = cache;
    return code;
}

void sb_cache_close(sb_cache *cache)
{
    if (!cache)
        return;
    sb_ticker_stop(&cache->sweeper);
    sb_close_pointer(&cache->folder);
    sb_close_pointer(&cache->ledger);
    free(cache);
}

uint64_t sb_cache_limit(const sb_cache *cache)
{
    return cache->limit_bytes;
}

static resident resident_of(const sb_cache *cache, sb_ref pack)
{
    resident file;
    snprintf(file.name, sizeof(file.name), "%016" PRIx64 ".%s", cache->store_id,
             sb_pack_name_of(pack).text);
    return file;
}

int sb_cache_file(sb_cache *cache, sb_ref pack)
{
    resident file = resident_of(cache, pack);
    int fd = openat(cache->folder, file.name, O_RDWR | O_CLOEXEC);
    if (fd < 0 && errno == ENOENT && space_charge(cache, 1))
        return openat(cache->folder, file.name, O_RDWR | O_CREAT | O_CLOEXEC, 0600);

    struct stat status;
    if (fd >= 0 && fstat(fd, &status) == 0 &&
        status.st_mtime + TOUCH_PERIOD_S < sb_wall_ns() / (int64_t)SB_SECOND)
        futimens(fd, NULL);
    return fd;
}

void sb_cache_forget(sb_cache *cache, sb_ref pack)
{
    unlinkat(cache->folder, resident_of(cache, pack).name, 0);
}

/* All that is cached starts with something that is not zero: a magic number, or a length. */
size_t sb_cache_read(int file, uint64_t offset, void *data, size_t length)
{
    size_t head = sb_min(length, 8);
    if (sb_file_read(file, data, head, offset) != (ssize_t)head || sb_is_zero(data, head))
        return 0;
    ssize_t got = sb_file_read(file, data, length, offset);
    return got > 0 ? (size_t)got : 0;
}

void sb_cache_write(sb_cache *cache, int file, uint64_t offset, sb_bytes data)
{
    if (space_charge(cache, sb_pages_in(offset % SB_PAGE + data.length)))
        sb_file_write(file, data.data, data.length, offset);
}

bool sb_cache_reserve(int file, uint64_t offset, size_t length)
{
    struct flock range = {
        .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = (off_t)offset, .l_len = (off_t)length};
    return fcntl(file, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}
