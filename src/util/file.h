/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Local files and folders, among them the private ones that hold guest memory. Every descriptor is
 * opened with O_CLOEXEC, and is the caller's to close. Any thread may call these.
 */
#ifndef SB_UTIL_FILE_H
#define SB_UTIL_FILE_H

#include <dirent.h>

#include "util/base.h"

/* These three return -1 and set errno, as system calls do. */
ssize_t sb_file_read(int fd, void *data, size_t length,
                     uint64_t offset); /* short only at the end */
int sb_file_write(int fd, const void *data, size_t length, uint64_t offset);
int sb_folder_make(const char *path, mode_t mode); /* and its parents */

/* Opens the folder `name` within the folder `at`. Returns NULL with errno set if it cannot. */
DIR *sb_listing_open(int at, const char *name);
/* Returns NULL at the end, with errno 0, or after a failure. Given NULL, it keeps errno. */
const char *sb_listing_next(DIR *listing);
void sb_listing_close(DIR **listing);
#define SB_AUTO_LISTING SB_CLEANUP(sb_listing_close)

/* Reads the start of a small file, such as one in /proc. If it cannot, the text is empty. */
bool sb_file_read_text(const char *path, char *text, size_t size);

/*
 * Opens the folder that the environment `variable` names, or else
 * /var/tmp/sbckpt-UID/`fallback`, making it if need be. Guest memory goes there,
 * so a default folder that is not this user's alone is refused.
 */
int sb_private_folder_open(const char *variable, const char *fallback, int *fd,
                           sbckpt_error *error);

/* Opens the folder `purpose`-UID in SBCKPT_CACHE, and fails unless it is this user's alone. */
int sb_cache_folder_open(const char *purpose, int *fd, sbckpt_error *error);

/* A new file in SBCKPT_SPILL that has no name, so that a crash leaves nothing behind. */
int sb_spill_open(int *fd, sbckpt_error *error);

/*
 * Call it after reading a spill file, and before using what was read. A page that
 * the kernel could not write back reads as zeros or as older data, with no error.
 * This fails with -EIO once for such losses, and never waits.
 */
int sb_spill_check(int fd, sbckpt_error *error);

#endif
