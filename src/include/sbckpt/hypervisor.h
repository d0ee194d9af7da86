/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The part of libsbckpt for a hypervisor: the program that owns a guest's RAM and
 * devices, as QEMU does. With it the hypervisor takes checkpoints, restores RAM
 * lazily, rewinds, joins a group and answers its guest's requests.
 *
 * A program that only reads, writes or maintains stores needs none of this, and
 * the headers for such programs never include it. The conventions are those of
 * <sbckpt.h>, which includes this file.
 */
#ifndef SBCKPT_HYPERVISOR_H
#define SBCKPT_HYPERVISOR_H

#include <sbckpt/hypervisor/allowed.h>
#include <sbckpt/hypervisor/digest.h>
#include <sbckpt/hypervisor/external.h>
#include <sbckpt/hypervisor/join.h>
#include <sbckpt/hypervisor/machine.h>
#include <sbckpt/hypervisor/member.h>
#include <sbckpt/hypervisor/pager.h>
#include <sbckpt/hypervisor/port.h>
#include <sbckpt/hypervisor/producer.h>
#include <sbckpt/hypervisor/recording.h>
#include <sbckpt/hypervisor/rewind.h>

#endif
