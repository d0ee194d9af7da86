/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * This is what the files of the sbckpt block driver share, and what the rest of
 * sbckpt may ask of a node.  A node owns one of libsbckpt's disks, and a
 * reference to its store.  The requests of io.c run in any AioContext, and the
 * rest in the main thread.
 */
#ifndef SBCKPT_BLOCK_DRIVER_H
#define SBCKPT_BLOCK_DRIVER_H

#include "block/block_int.h"
#include "sbckpt/stores.h"

typedef struct BDRVSbckptState {
    BlockdevOptionsSbckpt *options;
    sbckpt_store *store;
    /* NULL, and empty, while a missing image waits for a checkpoint's disk. */
    sbckpt_disk *disk;
    /* @disk takes no writes: it is fixed, or of a series opened read-only. */
    bool is_read_only;
    /* It has been written to as a drive, and not only as a backing file. */
    bool has_had_writer;
    /* @disk is a checkpoint's now, whatever @options say. */
    bool is_restored;
    /* It has taken the place of a drive of another driver. */
    bool is_stand_in;
    /* DRIVE of disk/DRIVE, or medium/DRIVE, once the emulator has chosen. */
    char *name;
    CoMutex resize_lock;
    /* Of the last error that was reported, so that a burst is told once. */
    unsigned reported_hash;
} BDRVSbckptState;

/* What the emulator tells the driver.  The tools leave it empty. */
typedef struct SbckptDriverEnvironment {
    /* There is a guest, for whom a snapshot becomes a private view. */
    bool has_guest;
    /* The command line is being read, so that any failure ends the process. */
    bool is_starting;
    /* The checkpoint that drives which are opened now will be moved to. */
    SbckptMigrationArgs *incoming;
    /* If it is not NULL, the store of the drives that are opened now. */
    sbckpt_store *store;
    /* Hears of each request, in its coroutine.  It may be NULL. */
    void (*on_request)(void);
} SbckptDriverEnvironment;

extern SbckptDriverEnvironment sbqemu_driver_environment;

/* Every node of every driver. */
#define SBCKPT_FOR_EACH_NODE(bs) \
    for (BlockDriverState *bs = bdrv_next_all_states(NULL); bs; \
         bs = bdrv_next_all_states(bs))

/* NULL if @bs is another driver's. */
BDRVSbckptState *sbqemu_node_state(BlockDriverState *bs);

/* Whether image= names a series, and not one of its snapshots. */
bool sbqemu_node_names_series(BDRVSbckptState *s);

/* Opens the image that was missing at first, if only to say what is wrong. */
int sbqemu_node_require_image(BlockDriverState *bs, sbckpt_error *error);

/* Makes a drained node a private view of @volume. */
int sbqemu_node_move(BlockDriverState *bs, const sbckpt_volume *volume,
                     sbckpt_error *error);

/* A disk that is held stays open, even if its node lets go, until released. */
void sbqemu_disk_hold(sbckpt_disk *disk);
void sbqemu_disks_hold_all(void);
void sbqemu_disks_release(void);

/* io.c */
int64_t coroutine_fn sbqemu_co_getlength(BlockDriverState *bs);
int coroutine_fn sbqemu_co_preadv(BlockDriverState *bs, int64_t offset,
                                  int64_t bytes, QEMUIOVector *qiov,
                                  BdrvRequestFlags flags);
int coroutine_fn sbqemu_co_pwritev(BlockDriverState *bs, int64_t offset,
                                   int64_t bytes, QEMUIOVector *qiov,
                                   BdrvRequestFlags flags);
int coroutine_fn sbqemu_co_pwrite_zeroes(BlockDriverState *bs, int64_t offset,
                                         int64_t bytes, BdrvRequestFlags flags);
int coroutine_fn sbqemu_co_pdiscard(BlockDriverState *bs, int64_t offset,
                                    int64_t bytes);
int coroutine_fn sbqemu_co_flush(BlockDriverState *bs);
int coroutine_fn sbqemu_co_block_status(BlockDriverState *bs, bool want_zero,
                                        int64_t offset, int64_t bytes,
                                        int64_t *pnum, int64_t *map,
                                        BlockDriverState **file);
int coroutine_fn sbqemu_co_truncate(BlockDriverState *bs, int64_t offset,
                                    bool exact, PreallocMode prealloc,
                                    BdrvRequestFlags flags, Error **errp);

/* view.c */

/* Whether the node is a snapshot that nothing may write to. */
bool sbqemu_view_is_fixed(BDRVSbckptState *s);

/* Says why not, and returns -EROFS. */
int sbqemu_view_refuse_write(BDRVSbckptState *s, sbckpt_error *error);

int GRAPH_RDLOCK sbqemu_view_check_perm(BlockDriverState *bs, uint64_t perm,
                                        uint64_t shared, Error **errp);
void GRAPH_RDLOCK sbqemu_view_set_perm(BlockDriverState *bs, uint64_t perm,
                                       uint64_t shared);

/* Fails if a private view has writes, which a migration would leave behind. */
bool sbqemu_view_check_unwritten(BlockDriverState *bs, Error **errp);

/* Fails unless the same options give another QEMU the same private views. */
bool sbqemu_views_can_migrate(Error **errp);

/* options.c */
extern QemuOptsList sbqemu_create_opts;

/* Takes every entry out of @options. */
BlockdevOptionsSbckpt *sbqemu_options_take(QDict *options, Error **errp);
void sbqemu_parse_filename(const char *filename, QDict *options, Error **errp);
void sbqemu_refresh_filename(BlockDriverState *bs);
int coroutine_fn sbqemu_co_create(BlockdevCreateOptions *options, Error **errp);
int coroutine_fn sbqemu_co_create_opts(BlockDriver *drv, const char *filename,
                                       QemuOpts *opts, Error **errp);

#endif
