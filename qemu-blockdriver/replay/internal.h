/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the files of sbckpt's record/replay share.  See replay.h. */
#ifndef SBCKPT_REPLAY_INTERNAL_H
#define SBCKPT_REPLAY_INTERNAL_H

#include "chardev/char.h"
#include "system/replay.h"
#include "replay/replay-internal.h"
#include "qapi/qapi-types-sbckpt.h"
#include "sbckpt/hooks.h"
#include "sbckpt/replay/replay.h"

#define SBCKPT_MARK_EVENT EVENT_END
#define SBCKPT_NET_FILTER "filter-replay"

/* log.c: the log, as the FILE that QEMU wants. */

/* Gives QEMU a log that leads nowhere, until one of the calls below. */
void sbqemu_replay_log_begin(uint32_t qemu_version, bool is_read);

/* From now on QEMU logs to @recording or, given NULL, to nowhere. */
void sbqemu_replay_log_write_to(sbckpt_recording *recording);

/* The log of @snapshot.  -ENODATA unless it has one of @recording. */
int sbqemu_replay_log_find(sbckpt_snapshot *snapshot, uint64_t recording,
                           const sbckpt_volume **log, sbckpt_error *error);

/* Fails unless this QEMU can read @log. */
int sbqemu_replay_log_check(const sbckpt_volume *log, sbckpt_error *error);

/* From now on QEMU finds nothing but marks, and so rests. */
void sbqemu_replay_log_leave(void);

/* From now on QEMU takes its events from @log, first the one at @offset. */
typedef void SbckptLostFn(const char *cause);
void sbqemu_replay_log_read_from(const sbckpt_volume *log, uint64_t offset,
                                 SbckptLostFn *on_lost);

/* Goes on in that log at @offset, without reading an event. */
void sbqemu_replay_log_seek(uint64_t offset);

/* devices.c: leading the guest's inputs through the log. */

/* Does so once the machine is built, or exits if it cannot be recorded. */
void sbqemu_replay_devices_init(void);

/* At each mark, in recording and replay: drops what no checkpoint holds. */
void sbqemu_replay_devices_forget(void);

/* Names a device by where the guest finds it.  The caller frees the name. */
char *sbqemu_replay_device_path(Object *obj);

/* cards.c */
void sbqemu_replay_card_filter(NetClientState *backend);

/* Drops the frames that wait for room in a card. */
void sbqemu_replay_frames_drop(void);
bool sbqemu_replay_has_frames(void);

/* device-state.c: what a replay needs, and the migration stream lacks. */

/* False for the few instructions in which saving would spoil a device. */
bool sbqemu_replay_state_is_savable(void);
GBytes *sbqemu_replay_state_take(void);
void sbqemu_replay_state_save(sbckpt_parts *parts);

/* Reading is for any thread, and gives no bytes if the checkpoint has none. */
GBytes *sbqemu_replay_state_read(sbckpt_snapshot *checkpoint,
                                 sbckpt_error *error);
bool sbqemu_replay_state_load(GBytes *state);

/* monitor.c.  Once the guest's ports have their consoles. */
void sbqemu_replay_monitor_init(void);

/* drives.c.  Exits if a drive cannot be recorded. */
void sbqemu_replay_drives_filter(void);

/* Counting those that only await their turn in the log, or not. */
bool sbqemu_replay_has_requests(bool awaiting_log);

/* console.c */

/* A logged character device that is connected to nothing. */
Chardev *sbqemu_replay_console_new(const char *label);
void sbqemu_replay_console_insert(CharBackend *frontend);

/* play.c.  Takes what rrfile= gave, and exits if it is malformed. */
void sbqemu_replay_configure(const char *address);

/* compare.c */

/* Between these, it notes what the guest writes. */
bool sbqemu_compare_start(Error **errp);
void sbqemu_compare_stop(void);

/* The guest was equal to @from when last compared.  Is it equal to @to now? */
int sbqemu_compare(sbckpt_snapshot *from, sbckpt_snapshot *to,
                   SbckptDifferenceList **differences, sbckpt_error *error);

/* report.c: why the replay failed.  From any thread. */

void sbqemu_report_failure(SbckptReplayFailure status, const char *message);
G_NORETURN void sbqemu_report_exit(SbckptReplayFailure status,
                                   const char *format, ...) G_GNUC_PRINTF(2, 3);

/* watchdog.c: ends a replay in which even the main loop is stuck. */

void sbqemu_watchdog_start(const char *id);

/* The main loop is alive, and whether the next sign of it is to be awaited. */
void sbqemu_watchdog_kick(bool is_armed);

#endif
