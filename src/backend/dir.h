/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The dir: backend: a store in a folder, for the processes of one machine.
 *
 *   tables.db   every table, in SQLite (with tables.db-wal and tables.db-shm)
 *   objects/    one file for each blob, of either area
 *   tmp/        blobs being written; each is locked by its writer
 *   bells/      an empty file for each table, closed to wake its watchers
 *
 * Deadlines bound every wait for another process. A system call on a local disk
 * that hangs cannot be cut short.
 */
#ifndef SB_BACKEND_DIR_H
#define SB_BACKEND_DIR_H

#include <dirent.h>

#include "backend/common.h"

#define SB_DIR_DATABASE "tables.db"
#define SB_DIR_WRITERS 4

typedef struct sb_dir {
    sb_backend base;
    const char *path; /* inside base.location */
    int root, objects;
    _Atomic uint64_t timeout_ns;

    struct {
        pthread_mutex_t lock;
        struct sb_database *idle;
    } databases;

    struct {
        pthread_mutex_t lock;
        pthread_cond_t changed;
        struct sb_dir_write *first, *last;
        pthread_t threads[SB_DIR_WRITERS];
        unsigned thread_count, unfinished;
        bool closing;
        atomic_bool swept;
    } writes;

    struct {
        pthread_mutex_t lock;
        struct sb_dir_watch *first;
        pthread_t thread;
        int inotify, stop; /* -1 until the first watch */
    } bells;
} sb_dir;

int sb_dir_open(const char *path, const sbckpt_store_options *options, const sbckpt_layout *layout,
                sb_backend **backend, sbckpt_error *error);

/* Sleeps before another try at a lock. Returns false once the deadline has passed. */
bool sb_dir_back_off(const sb_dir *dir, uint64_t start_ns, unsigned attempt);
int sb_dir_fail_locked(const sb_dir *dir, const char *name, sbckpt_error *error);
/* Lists a folder of the store. NULL with errno set. */
DIR *sb_dir_list(const sb_dir *dir, const char *folder);

/* dir_table.c */
int sb_dir_table_create(sb_backend *backend, const char *table, const sb_pair *first,
                        sbckpt_error *error);
int sb_dir_table_get(sb_backend *backend, const char *table, const char *const *keys,
                     sb_buffer *values, size_t count, sbckpt_error *error);
int sb_dir_table_scan(sb_backend *backend, const char *table, const char *prefix, const char *after,
                      size_t limit, sb_pair_fn *on_pair, void *opaque, sbckpt_error *error);
int sb_dir_table_update(sb_backend *backend, const char *table, const sb_update *update,
                        sbckpt_error *error);

/* dir_blob.c */
int sb_dir_blob_read(sb_backend *backend, sb_read *reads, size_t count, sbckpt_error *error);
int sb_dir_blob_remove(sb_backend *backend, sb_area area, const char *name, uint64_t version,
                       sbckpt_error *error);
int sb_dir_blob_list(sb_backend *backend, sb_area area, const char *prefix, sb_name_fn *on_name,
                     void *opaque, sbckpt_error *error);
/*
 * Locks the blob, if it is at `version`. Until `*fd` is closed, nobody else can
 * replace or remove it.
 */
int sb_dir_blob_lock(sb_dir *dir, const char *name, uint64_t version, uint64_t start_ns, int *fd,
                     sbckpt_error *error);

/* dir_write.c */
void sb_dir_blob_write(sb_backend *backend, const sb_write *write, sb_done_fn *done, void *opaque);
void sb_dir_writes_finish(sb_dir *dir);

/* dir_watch.c */
sb_watch *sb_dir_watch(sb_backend *backend, const char *table, sb_bell_fn *on_bell, void *opaque);
void sb_dir_unwatch(sb_backend *backend, sb_watch *watch);
void sb_dir_notify(sb_backend *backend, const char *table);
void sb_dir_bells_stop(sb_dir *dir);

#endif
