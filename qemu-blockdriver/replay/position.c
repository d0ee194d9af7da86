/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Keeps a replay's place between two marks, and goes back to it.  A recording
 * settles the machine before each mark.  A replay cannot, so it has a position
 * only where the machine is settled anyway.
 */
#include "qemu/osdep.h"
#include "sbckpt/replay/internal.h"

struct SbckptReplayPosition {
    ReplayState state;
    uint64_t offset;
    GBytes *devices;
};

SbckptReplayPosition *sbqemu_replay_position_take(void)
{
    SbckptReplayPosition *position;

    if (replay_has_events() || sbqemu_replay_has_requests(true) ||
        sbqemu_replay_has_frames() || !sbqemu_replay_state_is_savable()) {
        return NULL;
    }
    position = g_new(SbckptReplayPosition, 1);
    position->state = replay_state;
    position->offset = ftell(replay_file);
    position->devices = sbqemu_replay_state_take();
    return position;
}

void sbqemu_replay_position_free(SbckptReplayPosition *position)
{
    g_bytes_unref(position->devices);
    g_free(position);
}

void sbqemu_replay_position_restore(const SbckptReplayPosition *position)
{
    bool is_loaded = sbqemu_replay_state_load(position->devices);

    assert(is_loaded);
    sbqemu_replay_log_seek(position->offset);
    replay_state = position->state;
}
