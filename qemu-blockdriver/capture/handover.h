/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Waits, off the main thread, until a migration's source has left a series. */
#ifndef SBCKPT_CAPTURE_HANDOVER_H
#define SBCKPT_CAPTURE_HANDOVER_H

#include "qapi/qapi-types-sbckpt-objects.h"

/*
 * Posts @done to the main thread once the series can be had without a wait, or
 * cannot be had at all.  If a wait is under way, only that one's is posted.
 */
void sbqemu_handover_await(SbckptProperties *options, void (*done)(void *));

#endif
