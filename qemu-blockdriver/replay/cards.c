/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Leads the network cards' frames through the log, and drops those that neither
 * the log nor a checkpoint would account for.  The caller holds the BQL.
 */
#include "qemu/osdep.h"
#include "net/net.h"
#include "qapi/error.h"
#include "sbckpt/replay/internal.h"

void sbqemu_replay_card_filter(NetClientState *backend)
{
    static unsigned count;
    g_autofree char *id = g_strdup_printf("sbckpt-replay%u", count++);
    Error *err = NULL;

    if (!object_new_with_props(SBCKPT_NET_FILTER, object_get_objects_root(), id,
                               &err, "netdev", backend->name, NULL)) {
        error_prepend(&err, "cannot record netdev %s: ", backend->name);
        error_propagate(&error_fatal, err);
    }
}

/* Frames that a card had no room for are lost, as on any network. */
static void card_forget(NICState *nic, void *opaque)
{
    NetClientState *card = qemu_get_queue(nic);

    if (card->peer) {
        qemu_purge_queued_packets(card->peer);
        card->receive_disabled = false;
    }
}

void sbqemu_replay_frames_drop(void)
{
    qemu_foreach_nic(card_forget, NULL);
}

static void card_look(NICState *nic, void *has_frames)
{
    NetClientState *card = qemu_get_queue(nic);

    *(bool *)has_frames |= card->receive_disabled ||
                           !qemu_net_queue_is_empty(card->incoming_queue);
}

bool sbqemu_replay_has_frames(void)
{
    bool has_frames = false;

    qemu_foreach_nic(card_look, &has_frames);
    return has_frames;
}
