/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * The patch series defines these, which read state that QEMU keeps private.
 * The caller holds the BQL, and owns nothing that they return.
 */
#ifndef SBCKPT_ACCESSORS_H
#define SBCKPT_ACCESSORS_H

/* Of a node of the driver "raw".  Returns whether size= was given. */
bool raw_get_window(BlockDriverState *bs, uint64_t *offset, uint64_t *size);

/* Of a node of the driver "file". */
int raw_get_fd(BlockDriverState *bs);

bool blk_has_requests(BlockBackend *blk);

/* The contents of a file, which @s keeps; NULL if there is none or no byte. */
const void *fw_cfg_get_file(FWCfgState *s, const char *name, size_t *length);

/* The files after it move up.  Its contents are not freed. */
void fw_cfg_remove_file(FWCfgState *s, const char *name);

#endif
