/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * How processes find each other's shares, with no daemon. Each user of a share leaves a link to
 * its descriptor, /proc/PID/fd/N, in a folder of the node cache. The kernel lets only the same
 * user follow it. The link's name starts with the file's inode, which tells when it is stale.
 */
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "ram/share.h"
#include "util/file.h"
#include "util/thread.h"

/* The lock only keeps copies that start together from making a share each. */
#define LOCK_PATIENCE_NS (50 * SB_MILLISECOND)
#define LOCK_RETRY_NS (200 * SB_MICROSECOND)

typedef struct search {
    const sbckpt_volume *volume;
    sb_share_key key;
    int folder;
    SB_ARRAY(uint64_t) tried; /* inodes */
} search;

static void search_free(search *job)
{
    sb_close_pointer(&job->folder);
    free(job->tried.items);
}

/* A stale link may lead to anything, so it is first opened in a way that has no effect. */
static int link_follow(int folder, const char *name, uint64_t inode)
{
    SB_AUTO_CLOSE int place = openat(folder, name, O_PATH | O_CLOEXEC);
    struct stat status;
    if (place < 0 || fstat(place, &status) < 0 || !S_ISREG(status.st_mode) ||
        status.st_ino != inode || status.st_nlink != 0 || status.st_uid != geteuid()) {
        unlinkat(folder, name, 0);
        return -1;
    }
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", place);
    return open(path, O_RDWR | O_CLOEXEC);
}

static bool was_tried(const search *job, uint64_t inode)
{
    for (size_t i = 0; i < job->tried.count; i++)
        if (job->tried.items[i] == inode)
            return true;
    return false;
}

/* Unless `is_choosy`, it takes any that has the key and was not tried before. */
static sb_share *share_find(search *job, bool is_choosy)
{
    SB_AUTO_LISTING DIR *listing = sb_listing_open(job->folder, ".");
    sb_share *found = NULL;
    for (const char *name; (name = sb_listing_next(listing));) {
        uint64_t inode = strtoull(name, NULL, 10);
        SB_AUTO_CLOSE int fd = inode ? link_follow(job->folder, name, inode) : -1;
        if (fd < 0 || found || was_tried(job, inode) || SB_APPEND(NULL, &job->tried, inode) != 0)
            continue;
        found = sb_share_attach(&job->key, sb_steal_fd(&fd));
        if (found && is_choosy && !sb_share_suits(found, job->volume))
            sb_share_close(SB_STEAL(found));
    }
    return found;
}

static void link_make(int folder, int fd)
{
    struct stat status;
    char name[64], target[64];
    if (fstat(fd, &status) < 0)
        return;
    snprintf(name, sizeof(name), "%" PRIu64 ".%d.%d", (uint64_t)status.st_ino, getpid(), fd);
    snprintf(target, sizeof(target), "/proc/%d/fd/%d", getpid(), fd);
    TEMP_FAILURE_RETRY(symlinkat(target, folder, name));
}

static void folder_lock(int folder)
{
    uint64_t deadline_ns = sb_now_ns() + LOCK_PATIENCE_NS;
    while (flock(folder, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK &&
           sb_now_ns() < deadline_ns)
        sb_sleep(LOCK_RETRY_NS);
}

sb_share *sb_share_open(const sbckpt_volume *volume)
{
    SB_CLEANUP(search_free) search job = {volume, sb_share_key_of(volume), .folder = -1};
    if (sb_cache_folder_open("shares", &job.folder, NULL) != 0)
        return NULL;
    sb_share *share = share_find(&job, true);
    if (!share) {
        folder_lock(job.folder);
        share = share_find(&job, false);
    }
    if (!share)
        share = sb_share_create(&job.key);
    if (share)
        link_make(job.folder, sb_share_fd(share));
    return share;
}
