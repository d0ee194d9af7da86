/* SPDX-License-Identifier: LGPL-2.1-or-later */
#include "draft.h"

#include <fcntl.h>
#include <ftw.h>
#include <sys/stat.h>
#include <unistd.h>

int draft_fail_exists(cli *c, const char *name)
{
    return cli_fail(c, -EEXIST, "%s exists; --force overwrites it", name);
}

static bool path_join(char path[PATH_MAX], const char *folder, const char *leaf)
{
    errno = ENAMETOOLONG;
    return snprintf(path, PATH_MAX, "%s/%s", folder, leaf) < PATH_MAX;
}

/* A symbolic link is followed, so that it stays one. These return false with errno set. */
static bool target_resolve(draft *d)
{
    if (realpath(d->name, d->target))
        return true;
    struct stat link;
    if (lstat(d->name, &link) == 0) /* it leads nowhere */
        return false;
    const char *slash = strrchr(d->name, '/');
    char given[PATH_MAX], folder[PATH_MAX];
    snprintf(given, sizeof(given), "%.*s.", slash ? (int)(slash - d->name) + 1 : 0, d->name);
    return errno == ENOENT && *d->name && realpath(given, folder) &&
           path_join(d->target, folder, slash ? slash + 1 : d->name);
}

static void parent_get(const draft *d, char parent[PATH_MAX])
{
    snprintf(parent, PATH_MAX, "%s", d->target);
    strrchr(parent, '/')[1] = '\0';
}

/* The file keeps its own name in there, because some formats record it. */
static bool folder_make(draft *d)
{
    char parent[PATH_MAX];
    parent_get(d, parent);
    if (!path_join(d->folder, parent, ".cpstore-XXXXXX") || !mkdtemp(d->folder)) {
        *d->folder = '\0';
        return false;
    }
    return path_join(d->path, d->folder, strrchr(d->target, '/') + 1);
}

int draft_open(cli *c, const char *name, bool may_replace, bool needs_path, draft *d)
{
    *d = (draft){c, name, may_replace, -1};
    if (!target_resolve(d))
        return cli_fail_errno(c, "cannot create %s", name);
    char parent[PATH_MAX];
    parent_get(d, parent);
    if (!needs_path)
        d->fd = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (d->fd < 0 && folder_make(d))
        d->fd = open(d->path, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    return d->fd < 0 ? cli_fail_errno(c, "cannot create %s", name) : 0;
}

static int fail_folder_exists(const draft *d)
{
    return cli_fail(d->cli, -EEXIST, "%s exists; name a folder that does not", d->name);
}

int draft_open_folder(cli *c, const char *name, draft *d)
{
    *d = (draft){c, name, false, -1};
    struct stat status;
    if (lstat(name, &status) == 0)
        return fail_folder_exists(d);
    if (!target_resolve(d) || !folder_make(d) || mkdir(d->path, 0777) < 0)
        return cli_fail_errno(c, "cannot create %s", name);
    return 0;
}

/* Where the flag is unknown, as on NFS, only an empty folder can be replaced. */
static int folder_publish(const draft *d)
{
    if (renameat2(AT_FDCWD, d->path, AT_FDCWD, d->target, RENAME_NOREPLACE) == 0 ||
        (errno == EINVAL && rename(d->path, d->target) == 0))
        return 0;
    return errno == EEXIST ? fail_folder_exists(d)
                           : cli_fail_errno(d->cli, "cannot create %s", d->name);
}

static bool nameless_link(const draft *d, const char *path)
{
    char self[32];
    snprintf(self, sizeof(self), "/proc/self/fd/%d", d->fd);
    return linkat(AT_FDCWD, self, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

static bool target_create(const draft *d)
{
    if (!*d->path)
        return nameless_link(d, d->target);
    /* NFS has only the second, and FAT only the first. */
    return renameat2(AT_FDCWD, d->path, AT_FDCWD, d->target, RENAME_NOREPLACE) == 0 ||
           (errno == EINVAL && link(d->path, d->target) == 0);
}

/* The old file is given up only for one that would survive a power cut. */
static bool target_replace(draft *d)
{
    struct stat old;
    if (stat(d->target, &old) == 0) {
        if (fchown(d->fd, old.st_uid, old.st_gid) < 0)
            old.st_mode &= ~(mode_t)S_IRWXG; /* it is another group's now */
        fchmod(d->fd, old.st_mode & 0777);
    }
    return fsync(d->fd) == 0 && (*d->path || (folder_make(d) && nameless_link(d, d->path))) &&
           rename(d->path, d->target) == 0;
}

int draft_publish(draft *d)
{
    if (d->fd < 0)
        return folder_publish(d);
    /* A network file system reports a failed write when a descriptor is closed. */
    if (close(dup(d->fd)) == 0 && target_create(d))
        return 0;
    if (errno == EEXIST && !d->may_replace)
        return draft_fail_exists(d->cli, d->name);
    if (errno == EEXIST && target_replace(d))
        return 0;
    return cli_fail_errno(d->cli, "cannot write %s", d->name);
}

static int entry_remove(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

void draft_close(draft *d)
{
    if (!d->cli)
        return;
    cli_close(&d->fd);
    if (*d->folder)
        nftw(d->folder, entry_remove, 4, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}
