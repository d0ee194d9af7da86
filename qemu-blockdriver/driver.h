/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The sbckpt block driver: a node is one of libsbckpt's disks. */
#ifndef SBCKPT_DRIVER_H
#define SBCKPT_DRIVER_H

#include "block/block_int.h"
#include "sbckpt/stores.h"

typedef struct BDRVSbckptState {
    BlockdevOptionsSbckpt *options;
    sbckpt_store *store;
    /* NULL, and empty, while a missing image waits for a checkpoint's disk. */
    sbckpt_disk *disk;
    /* @disk is of a series that was opened read-only, and takes no writes. */
    bool is_read_only;
    /* @disk is a checkpoint's now, whatever @options say. */
    bool is_restored;
    /* DRIVE of disk/DRIVE, once the emulator has chosen it. */
    char *name;
    CoMutex resize_lock;
    /* Of the last error that was reported, so that a burst is told once. */
    unsigned reported_hash;
} BDRVSbckptState;

/* What the emulator tells the driver.  The tools leave it empty. */
typedef struct SbckptDriverEnvironment {
    /* The command line is being read, so that any failure ends the process. */
    bool is_starting;
    /* The checkpoint that drives which are opened now will be moved to. */
    SbckptMigrationArgs *incoming;
} SbckptDriverEnvironment;

extern SbckptDriverEnvironment sbckpt_driver_environment;

/* NULL if @bs is another driver's. */
BDRVSbckptState *sbckpt_node_state(BlockDriverState *bs);

/* Whether image= names a series, and not one of its snapshots. */
bool sbckpt_node_names_series(BDRVSbckptState *s);

/* Opens the image that was missing at first, if only to say what is wrong. */
int sbckpt_node_require_image(BlockDriverState *bs, sbckpt_error *error);

/* Makes a drained node a private view of @volume. */
int sbckpt_node_move(BlockDriverState *bs, const sbckpt_volume *volume,
                     sbckpt_error *error);

/* A disk that is held stays open, even if its node lets go, until released. */
void sbckpt_disk_hold(sbckpt_disk *disk);
void sbckpt_disks_release(void);

/* driver-io.c */
int64_t coroutine_fn sbckpt_co_getlength(BlockDriverState *bs);
int coroutine_fn sbckpt_co_preadv(BlockDriverState *bs, int64_t offset,
                                  int64_t bytes, QEMUIOVector *qiov,
                                  BdrvRequestFlags flags);
int coroutine_fn sbckpt_co_pwritev(BlockDriverState *bs, int64_t offset,
                                   int64_t bytes, QEMUIOVector *qiov,
                                   BdrvRequestFlags flags);
int coroutine_fn sbckpt_co_pwrite_zeroes(BlockDriverState *bs, int64_t offset,
                                         int64_t bytes, BdrvRequestFlags flags);
int coroutine_fn sbckpt_co_pdiscard(BlockDriverState *bs, int64_t offset,
                                    int64_t bytes);
int coroutine_fn sbckpt_co_flush(BlockDriverState *bs);
int coroutine_fn sbckpt_co_block_status(BlockDriverState *bs, bool want_zero,
                                        int64_t offset, int64_t bytes,
                                        int64_t *pnum, int64_t *map,
                                        BlockDriverState **file);
int coroutine_fn sbckpt_co_truncate(BlockDriverState *bs, int64_t offset,
                                    bool exact, PreallocMode prealloc,
                                    BdrvRequestFlags flags, Error **errp);

/* driver-options.c */
extern QemuOptsList sbckpt_create_opts;

/* Takes every entry out of @options. */
BlockdevOptionsSbckpt *sbckpt_options_take(QDict *options, Error **errp);
void sbckpt_parse_filename(const char *filename, QDict *options, Error **errp);
void sbckpt_refresh_filename(BlockDriverState *bs);
int coroutine_fn sbckpt_co_create(BlockdevCreateOptions *options, Error **errp);
int coroutine_fn sbckpt_co_create_opts(BlockDriver *drv, const char *filename,
                                       QemuOpts *opts, Error **errp);

#endif
