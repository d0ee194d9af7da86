/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Local files and folders. Reads and writes are retried until they are whole. */
#include "util/file.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>

#include "util/error.h"
#include "util/limit.h"
#include "util/path.h"

ssize_t sb_file_read(int fd, void *data, size_t length, uint64_t offset)
{
    size_t done = 0;
    while (done < length) {
        ssize_t got = pread(fd, (char *)data + done, length - done, (off_t)(offset + done));
        if (got == 0)
            break;
        if (got < 0 && errno != EINTR)
            return -1;
        done += got > 0 ? (size_t)got : 0;
    }
    return (ssize_t)done;
}

bool sb_file_read_text(const char *path, char *text, size_t size)
{
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? -1 : sb_file_read(fd, text, size - 1, 0);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

int sb_file_write(int fd, const void *data, size_t length, uint64_t offset)
{
    SB_WITHOUT_SIGXFSZ;
    size_t done = 0;
    while (done < length) {
        ssize_t put = pwrite(fd, (const char *)data + done, length - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR)
            return -1;
        done += put > 0 ? (size_t)put : 0;
    }
    return 0;
}

int sb_folder_make(const char *path, mode_t mode)
{
    if (mkdir(path, mode) == 0 || errno == EEXIST)
        return 0;
    const char *slash = strrchr(path, '/');
    if (errno != ENOENT || !slash || slash == path)
        return -1;
    SB_AUTO_FREE char *parent = strndup(path, (size_t)(slash - path));
    if (!parent || sb_folder_make(parent, mode) < 0)
        return -1;
    return mkdir(path, mode) == 0 || errno == EEXIST ? 0 : -1;
}

DIR *sb_listing_open(int at, const char *name)
{
    int fd = openat(at, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        sb_close_pointer(&fd);
    return listing;
}

const char *sb_listing_next(DIR *listing)
{
    if (!listing)
        return NULL;
    errno = 0;
    const struct dirent *entry = readdir(listing);
    return entry ? entry->d_name : NULL;
}

void sb_listing_close(DIR **listing)
{
    if (*listing)
        closedir(*listing);
}

static int default_folder_check(const char *path, const char *variable, sbckpt_error *error)
{
    struct stat status;
    if (sb_folder_make(path, 0700) < 0 || lstat(path, &status) < 0)
        return sb_fail_errno(error, "cannot make %s (%s names another folder)", path, variable);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077))
        return sb_fail(error, -EPERM, "%s is not a private folder of this user; set %s", path,
                       variable);
    return 0;
}

int sb_private_folder_open(const char *variable, const char *fallback, int *fd, sbckpt_error *error)
{
    char usual[PATH_MAX];
    SB_AUTO_FREE char *given = NULL;
    const char *path = getenv(variable);
    if (path && *path) {
        int result = sb_path_parse(path, &given, error);
        if (result != 0) {
            sb_error_prefix(error, "%s cannot be \"%s\"", variable, path);
            return result;
        }
        path = given;
    } else {
        size_t used = (size_t)snprintf(usual, sizeof(usual), "/var/tmp/sbckpt-%u", geteuid());
        SB_TRY(default_folder_check(usual, variable, error));
        snprintf(usual + used, sizeof(usual) - used, "/%s", fallback);
        path = usual;
    }
    if (sb_folder_make(path, 0700) < 0)
        return sb_fail_errno(error, "cannot make %s (%s)", path, variable);
    *fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *fd < 0 ? sb_fail_errno(error, "cannot open %s (%s)", path, variable) : 0;
}

int sb_cache_folder_open(const char *purpose, int *fd, sbckpt_error *error)
{
    SB_AUTO_CLOSE int parent = -1;
    SB_TRY(sb_private_folder_open("SBCKPT_CACHE", "cache", &parent, error));
    char name[32];
    snprintf(name, sizeof(name), "%s-%u", purpose, geteuid());
    mkdirat(parent, name, 0700);
    SB_AUTO_CLOSE int folder =
        openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

    struct stat status;
    if (folder < 0 || fstat(folder, &status) < 0)
        return sb_fail_errno(error, "cannot use %s in SBCKPT_CACHE", name);
    if (status.st_uid != geteuid() || (status.st_mode & 077))
        return sb_fail(error, -EPERM, "%s in SBCKPT_CACHE is not private to this user", name);
    *fd = sb_steal_fd(&folder);
    return 0;
}

int sb_spill_open(int *fd, sbckpt_error *error)
{
    SB_AUTO_CLOSE int folder = -1;
    SB_TRY(sb_private_folder_open("SBCKPT_SPILL", "spill", &folder, error));
    *fd = openat(folder, ".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (*fd < 0 && errno == EOPNOTSUPP) {
        char name[32];
        snprintf(name, sizeof(name), "%016" PRIx64, sb_random_id());
        *fd = openat(folder, name, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0600);
        if (*fd >= 0)
            unlinkat(folder, name, 0);
    }
    return *fd < 0 ? sb_fail_errno(error, "cannot create a file in SBCKPT_SPILL") : 0;
}

int sb_spill_check(int fd, sbckpt_error *error)
{
    /* Waiting for a range reports the errors of the whole file, and this one is never written. */
    if (sync_file_range(fd, INT64_MAX / 2, 1, SYNC_FILE_RANGE_WAIT_BEFORE) == 0 ||
        errno == ENOSYS || errno == EPERM)
        return 0;
    sb_error_set_errno(error, errno, "the disk of SBCKPT_SPILL has lost data");
    if (error)
        error->code = -EIO;
    return -EIO;
}

int sbckpt_spill_open(int *fd, sbckpt_error *error)
{
    return sb_spill_open(fd, error);
}
