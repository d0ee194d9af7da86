/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Media: the read-only drives of other drivers, such as an ISO.  A checkpoint
 * knows each by its digest, whether or not it holds it.  Main thread only.
 */
#ifndef SBCKPT_MACHINE_MEDIA_H
#define SBCKPT_MACHINE_MEDIA_H

#include <sbckpt.h>

/* Has the main loop start on the digests, so that no checkpoint need wait. */
void sbqemu_media_read_ahead(void);

/*
 * Returns 0 if every medium that a device has now has its digest, -EAGAIN while
 * one is being read, and -EIO if one could not be.  The next call tries again.
 */
int sbqemu_media_poll(Error **errp);

/*
 * Returns once every medium has its digest.  One is not read if its stamp is
 * that of one of @drives, the drives of a stored description.
 */
bool sbqemu_media_identify(const sbckpt_drive *drives, Error **errp);

/* In hexadecimal, as of the last poll.  NULL if there is none. */
const char *sbqemu_medium_digest(BlockBackend *blk);
const char *sbqemu_medium_stamp(BlockBackend *blk);

#endif
