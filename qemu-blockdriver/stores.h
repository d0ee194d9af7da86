/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The process's store handles, and libsbckpt's errors as QEMU's.  For the
 * emulator and the tools alike; main thread only.
 */
#ifndef SBCKPT_STORES_H
#define SBCKPT_STORES_H

#include <sbckpt.h>

#include "qapi/qapi-types-sbckpt-options.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(sbckpt_machine, sbckpt_machine_free)

/*
 * There is one handle for each location, because only users of one handle can
 * share a series' lease.  Each get takes a reference, and a put drops it.
 */
sbckpt_store *sbqemu_store_get(const SbckptStoreOptions *options,
                               sbckpt_error *error);
sbckpt_store *sbqemu_store_ref(sbckpt_store *store);
void sbqemu_store_put(sbckpt_store *store);

/* For every store, open now or later. */
void sbqemu_stores_set_timeout(uint64_t timeout_ns);

/* Splits "sbckpt:NAME[,KEY=VALUE...]" into @options, NAME under @name_key. */
bool sbqemu_name_parse(const char *text, const char *name_key, QDict *options,
                       Error **errp);

/* 0 if @text is NULL, or is not a duration. */
uint64_t sbqemu_duration_ns(const char *text);

/* Fills @error as the library would, and returns @code. */
int sbqemu_error_setf(sbckpt_error *error, int code, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* The same with the message of @err, which it frees. */
int sbqemu_error_take(sbckpt_error *error, int code, Error *err);

/* The other way: sets @errp to the message of @error, and returns its code. */
int sbqemu_error_give(const sbckpt_error *error, Error **errp);

/* Reports @error, and exits with the status that stands for it. */
G_NORETURN void sbqemu_error_exit(const sbckpt_error *error);

#endif
