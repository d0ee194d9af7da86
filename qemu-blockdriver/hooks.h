/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * All that the rest of QEMU calls in sbckpt: the other end of the patch series.
 * The caller holds the BQL unless a comment says otherwise.
 */
#ifndef SBCKPT_HOOKS_H
#define SBCKPT_HOOKS_H

#include "qapi/qapi-types-migration.h"
#include "qapi/qapi-types-run-state.h"

bool sbqemu_parse_uri(const char *uri, SbckptMigrationArgs *args, Error **errp);

struct CPUWatchpoint;
struct NetQueue;

/* Restores the guest, and is done with the migration when it returns. */
void sbqemu_start_incoming(SbckptMigrationArgs *args, Error **errp);

/* Unless it fails at once, it later ends the migration by itself. */
void sbqemu_start_outgoing(SbckptMigrationArgs *args, Error **errp);

/* Around the opening of the command line's drives.  @incoming may be NULL. */
void sbqemu_drives_will_open(MigrationChannel *incoming);
void sbqemu_drives_opened(void);

/* Whether @command, which would spoil a producer's dirty log, may run. */
bool sbqemu_allows(const char *command, Error **errp);

/* Whether a migration that is not to the store would move the guest whole. */
bool sbqemu_allows_migration(Error **errp);

/* Whether @bs is kept in a snapshot that takes no writes.  For the tools. */
bool sbqemu_image_is_fixed(BlockDriverState *bs);

/* Whether the machine is being loaded from a checkpoint, or was restored. */
bool sbqemu_guest_is_restored(void);

/* Whether a rewind is resetting or loading the devices right now. */
bool sbqemu_is_rewinding(void);

/* Whether a producer has made these HMP commands its own.  @tag may be NULL. */
bool sbqemu_takes_savevm(Monitor *mon, const char *tag);
bool sbqemu_takes_loadvm(Monitor *mon, const char *tag);

/* Once the command line's devices exist: adds the producer's vmgenid. */
void sbqemu_generation_provide(void);

/* Adds a vmgenid if @section of an incoming stream needs one. */
void sbqemu_generation_expect(const char *section);

/* Whether what the guest writes to flash must stay out of @blk. */
bool sbqemu_flash_is_private(BlockBackend *blk);

/* Notes that the file behind some RAM did not exist before. */
void sbqemu_ram_file_created(int fd);

/* After loadvm has begun to change the machine. */
void sbqemu_note_load(bool succeeded);

/* The post_load of the virtual clock's state. */
int sbqemu_timers_loaded(void *opaque, int version_id);

/* Whether the guest resumes from a pause that its clocks are to show. */
bool sbqemu_clocks_ran_on(void);

/* Around a discard.  From any thread. */
void sbqemu_ram_will_discard(RAMBlock *block, uint64_t offset, size_t length);
void sbqemu_ram_discarded(RAMBlock *block, uint64_t offset, size_t length);

/* Has TCG log the next write to every page, once a migration has the log. */
void sbqemu_log_rearm(void);

/* Logs a write through a mapping that stays.  @host may be NULL. */
void sbqemu_ram_written(void *host, size_t length);

/* Notes that a vCPU is about to use a page.  From its own thread. */
void sbqemu_ram_used(uint64_t ram_addr, const void *host);

/* Makes a buffer in guest RAM fit for a system call.  From any thread. */
void sbqemu_ram_map(void *host, size_t length);

/* Makes all guest RAM fit for the kernel, from now on. */
void sbqemu_ram_map_all(void);

/* Makes all shared RAM fit for another process, from now on. */
void sbqemu_ram_expose(void);

/* As fopen(), unless @address is sbckpt's.  @version is that of QEMU's logs. */
FILE *sbqemu_replay_open(const char *address, const char *mode,
                         uint32_t version);

/* Whether it was.  These five are for any thread. */
bool sbqemu_replay_is_stored(void);

/* Whether @chr, which QEMU would log, is to be left out. */
bool sbqemu_replay_skips_chardev(Chardev *chr);
bool sbqemu_replay_ignores_shutdown(ShutdownCause cause);

/* The vCPU is about to execute what the log allows. */
void sbqemu_replay_note_turn(void);

/* Ends the process if it is replaying from the store. */
void sbqemu_replay_lost(const char *cause);

/* Whether a recording has logged the monitor's request, and carried it out. */
bool sbqemu_replay_takes_reset(void);
bool sbqemu_replay_takes_powerdown(void);

/* Before a machine that may be recorded is stopped. */
void sbqemu_replay_will_stop(void);

/* Why a recorded machine refuses the monitor's @command, or NULL. */
const char *sbqemu_replay_refusal(const char *command);

/* Whether the log's events must wait until the vCPU is let go again. */
bool sbqemu_replay_holds_events(void);

/* Whether this QEMU is to replay a log from the store. */
bool sbqemu_replay_is_on(void);

/* If so, these do replay-seek, and gdb's two ways of going backwards. */
void sbqemu_reverse_seek(int64_t icount, Error **errp);
bool sbqemu_reverse_step(void);
bool sbqemu_reverse_continue(void);

/* From the vCPU: whether it runs past gdb's breaks, and that it has done so. */
bool sbqemu_reverse_passes_breaks(void);
void sbqemu_reverse_note_breakpoint(void);
void sbqemu_reverse_note_watchpoint(struct CPUWatchpoint *watchpoint);

/* What gdb is to be told of this stop besides its signal, or "". */
const char *sbqemu_replay_stop_reason(void);

/* Whether idle vCPUs must wait before the virtual clock leaps ahead. */
bool sbqemu_join_delays_sleep(void);

/* Whether a frame is held back for a group's cut, and so counts as sent. */
bool sbqemu_net_takes(NetClientState *sender, const struct iovec *iov,
                      int iovcnt);

/* Notes which signal ends QEMU.  From its handler. */
void sbqemu_job_note_signal(int signal);

/* Takes the status that QEMU would exit with, and returns the one it must. */
int sbqemu_finish(int status);

/* These go in the other direction, and the series defines them. */
bool gdb_awaits_stop(void);
void replay_break(uint64_t icount, void (*callback)(void *), void *opaque);
void replay_delete_break(void);
bool qemu_net_queue_is_empty(struct NetQueue *queue);
bool qemu_suspend_requested_get(void);
void qemu_system_drop_guest_requests(void);
void qemu_system_powerdown_notify(void);
extern const VMStateDescription vmstate_e1000_replay;
extern const VMStateDescription vmstate_e1000e_replay;
extern const VMStateDescription vmstate_virtio_replay;

#endif
