/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Rewinds the running machine.  libsbckpt does that on a thread of its own, so
 * the guest and the monitors go on until the pause.  One rewind is under way at
 * a time.  Main thread only.
 */
#ifndef SBCKPT_CAPTURE_REWIND_H
#define SBCKPT_CAPTURE_REWIND_H

#include "qapi/qapi-types-common.h"
#include "sbckpt/capture/bookmark.h"
#include "sbckpt/capture/producer.h"

typedef struct SbckptRewind {
    const char *id;
    OnOffAuto keep_vmgenid;         /* "auto" is as at the last load */
    sbckpt_rewind_result *result;   /* NULL, or filled before @done */
    sbckpt_saved_fn *done;          /* called once, in the main thread */
    void *opaque;
    bool saves_first;               /* @done then gets that checkpoint's id */
    bool files_are_loaded;          /* external drives are at @id already */
    const char *dump_dir;           /* or NULL; lent until @done */
    const SbckptBookmark *bookmark; /* the same; to lay on top of @id */
} SbckptRewind;

/* @producer is the current one, or NULL. */
void sbqemu_rewind_start(const SbckptRewind *request, SbckptProducer *producer);

bool sbqemu_rewind_is_under_way(void);

/* Waits for any that is, as sbqemu_main_wait() does. */
void sbqemu_rewind_await(void);

/* For an exit: none gets to its pause from now on, and durable ones end. */
void sbqemu_rewind_finish(void);

/* rewind-host.c */

/* What the callbacks of one rewind need to be told. */
typedef struct SbckptRewindSetting {
    sbckpt_store *store;
    bool keeps_vmgenid;
    bool kernel_uses_ram;
    bool files_are_loaded;
    const char *dump_dir;
    const SbckptBookmark *bookmark;
    bool is_cancelled;
} SbckptRewindSetting;

/* Its callbacks take an SbckptRewindSetting. */
extern const sbckpt_rewind_host sbqemu_rewind_host;

/* The id of the checkpoint whose devices are being loaded, or NULL. */
const char *sbqemu_rewind_target(void);

#endif
