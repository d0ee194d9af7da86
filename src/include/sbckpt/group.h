/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Groups: checkpoints of several machines that together are one instant of their
 * network. Any thread may call the sbckpt_group_ functions. Include <sbckpt.h>,
 * not this file.
 */
#ifndef SBCKPT_GROUP_H
#define SBCKPT_GROUP_H

#include <sbckpt/producer.h>

#define SBCKPT_MEMBERS_MAX 1024

typedef struct sbckpt_group_options {
    size_t size;
    const char *const *series; /* of the members, each with a running producer */
    size_t series_count;
    bool stop; /* the guests exit once the group is listed */
    /*
     * For how long a member holds its frames, or waits without word from the
     * store, before it gives up and runs on. Default: 10 s.
     */
    uint64_t deadline_ns;
    uint64_t rate_bytes;                /* a second, from each member; default: no limit */
    bool (*is_cancelled)(void *opaque); /* asked often; true ends the call with -EINTR */
    void *opaque;
} sbckpt_group_options;

/*
 * Has the members take one consistent cut, waits until it is stable, and lists it
 * in the series `name`. If this fails, no group is listed and the guests run on.
 * -ESRCH names a member with no living producer; -EEXIST if `name` has snapshots
 * of another kind; -EBUSY if it, or a member, is in another group's commit.
 */
SBCKPT_API int sbckpt_group_commit(sbckpt_store *store, const char *name,
                                   const sbckpt_group_options *options, char id[SBCKPT_ID_BYTES],
                                   sbckpt_error *error);

/*
 * Resolves `id` to `group`, and finds its checkpoint of a series. -EINVAL if it is
 * no group; -ENOENT names the members that it has.
 */
SBCKPT_API int sbckpt_group_find_member(sbckpt_store *store, const char *id, const char *series,
                                        char group[SBCKPT_ID_BYTES], char member[SBCKPT_ID_BYTES],
                                        sbckpt_error *error);

/*
 * For a member that is restored and ready to run: returns once all the others are
 * too. After `deadline_ns` (0: five minutes), -ETIMEDOUT names those that are not,
 * and nobody starts. -EBUSY if a later restore of this member has taken its place.
 */
SBCKPT_API int sbckpt_group_await_start(sbckpt_store *store, const char *id, const char *series,
                                        uint64_t deadline_ns, sbckpt_error *error);

/*
 * The frames that a machine has sent and its host holds back, oldest first. One
 * thread at a time may use them.
 */
typedef struct sbckpt_frames sbckpt_frames;

/*
 * `card` is the host's name for where a frame came from, of under 256 bytes. The
 * first `header_bytes` of the data are the host's too, and not for the wire.
 */
typedef void sbckpt_frame_fn(void *opaque, const char *card, size_t header_bytes, const void *data,
                             size_t length_bytes);

SBCKPT_API int sbckpt_frames_new(sbckpt_frames **frames, sbckpt_error *error);
SBCKPT_API void sbckpt_frames_free(sbckpt_frames *frames);

/* Copies a frame. Past 16 MiB in all it is dropped, as by a switch, and this returns false. */
SBCKPT_API bool sbckpt_frames_add(sbckpt_frames *frames, const char *card, size_t header_bytes,
                                  const void *data, size_t length_bytes);
SBCKPT_API bool sbckpt_frames_are_empty(const sbckpt_frames *frames);

/* Empties the list, and then reports what it held. */
SBCKPT_API void sbckpt_frames_drain(sbckpt_frames *frames, sbckpt_frame_fn *on_frame, void *opaque);

/* From the host's `save`: adds the volume "frames", unless there are none. */
SBCKPT_API void sbckpt_frames_save(const sbckpt_frames *frames, sbckpt_parts *parts);

/* Replaces the list with a checkpoint's, which may have none. */
SBCKPT_API int sbckpt_frames_load(sbckpt_frames *frames, const sbckpt_snapshot *checkpoint,
                                  sbckpt_error *error);

#endif
