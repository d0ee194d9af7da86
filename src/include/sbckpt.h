/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * libsbckpt: version control for running virtual machines.
 *
 * This is the one header that programs include. Throughout it:
 *
 *  - A function that can fail returns 0 or a negative errno value, and fills
 *    the caller's sbckpt_error, which may be NULL. The library never prints
 *    and never exits.
 *  - A struct that the caller fills starts with `size`, so that it can grow.
 *    Initialise it with SBCKPT_INIT(); a member left zero takes its default.
 *  - A struct that the library fills is lent by const pointer, and grows at
 *    its end.
 *  - Every _close and _free accepts NULL.
 *  - Handles do not survive fork().
 */
#ifndef SBCKPT_H
#define SBCKPT_H

#include <sbckpt/base.h>
#include <sbckpt/disk.h>
#include <sbckpt/doctor.h>
#include <sbckpt/free.h>
#include <sbckpt/group.h>
#include <sbckpt/history.h>
#include <sbckpt/maintenance.h>
#include <sbckpt/pool.h>
#include <sbckpt/prefetch.h>
#include <sbckpt/retention.h>
#include <sbckpt/series.h>
#include <sbckpt/snapshot.h>
#include <sbckpt/store.h>
#include <sbckpt/writer.h>

/* Only for the program that runs a guest. */
#include <sbckpt/hypervisor.h>

#endif
