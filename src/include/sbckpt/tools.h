/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * libsbckpt-tools: importing, exporting and restoring, as cpstore does them.
 *
 * These run QEMU's programs and need libnbd and Jansson, so they are apart from
 * libsbckpt, which QEMU links. The conventions are those of <sbckpt.h>.
 */
#ifndef SBCKPT_TOOLS_H
#define SBCKPT_TOOLS_H

#include <sbckpt.h>
#include <sbckpt/tools/exec.h>
#include <sbckpt/tools/image.h>
#include <sbckpt/tools/job.h>
#include <sbckpt/tools/machine.h>
#include <sbckpt/tools/task.h>

#endif
