/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The process's producer, of which there is at most one: an sbckpt object's, or
 * one that lasts for a "migrate".  The helpers that only it uses follow.  Main
 * thread only.
 */
#ifndef SBCKPT_CAPTURE_PRODUCER_H
#define SBCKPT_CAPTURE_PRODUCER_H

#include "qapi/qapi-types-sbckpt-objects.h"
#include "qemu/notify.h"
#include "sbckpt/stores.h"

typedef struct SbckptProducer {
    SbckptProperties *options;
    /* Both NULL until it is started; @handle again once it is closing. */
    sbckpt_store *store;
    sbckpt_producer *handle;
    /* Of the capture that is under way: its RAMBlocks, and its machine. */
    GPtrArray *blocks;
    GBytes *description;    /* NULL for an image */
    bool guest_has_run;
    bool is_powered_off;
    bool final_is_void;     /* it has been rewound since it last was */
    bool has_handed_over;   /* it has left its series to a migration's end */
    QEMUTimer *start_timer;
    Notifier on_machine_done;
    Notifier on_shutdown;
    VMChangeStateEntry *on_run;
} SbckptProducer;

/* NULL if there is none. */
SbckptProducer *sbqemu_producer_current(void);

/*
 * @options are lent until it is freed.  It starts at once if the guest is
 * there, or else as soon as the machine is built and restored.
 */
SbckptProducer *sbqemu_producer_new(SbckptProperties *options, Error **errp);

/* Takes the series' lease and starts work, unless that was done before. */
int sbqemu_producer_start(SbckptProducer *producer, sbckpt_error *error);

/* Asks the current producer for a snapshot.  Fails if none is at work. */
bool sbqemu_producer_save(const sbckpt_save_options *options, Error **errp);

/* First waits for what was captured, and reports it if that fails. */
void sbqemu_producer_free(SbckptProducer *producer);

/* host.c */

/* Its callbacks take an SbckptProducer. */
extern const sbckpt_host sbqemu_capture_host;

/* series-disks.c */

/* Fails with the remedy if a drive would displace another disk of @series. */
int sbqemu_series_check_disks(sbckpt_store *store, const char *series,
                              sbckpt_error *error);

/* whole.c: whether RAM and the devices make up one whole machine now. */

/* Fails with the cause unless a checkpoint in @store can hold all of it. */
bool sbqemu_capture_check(sbckpt_store *store, Error **errp);

/* 0 if so.  -EAGAIN if the rest is on its way, and -ENOEXEC otherwise. */
int sbqemu_whole_check(sbckpt_error *error);

/* The same for a migration from here, but -ECANCELED once it is complete. */
int sbqemu_outgoing_check(sbckpt_error *error);

/* Whether a producer that has not seen the guest's past may join it now. */
bool sbqemu_whole_admits_producer(Error **errp);

/* use-log.c: which pages a guest under TCG uses between two checkpoints. */

/* Ahead of each pause, once the last checkpoint is done with its parts. */
void sbqemu_uses_prepare(void);

/* In the pause: lends the log to @parts, and begins the next one. */
void sbqemu_uses_save(sbckpt_parts *parts);

void sbqemu_uses_stop(void);

#endif
