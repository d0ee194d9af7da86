/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Takes the frames that network cards send while a group is cut, and sends them
 * later in the same order.  The caller holds the BQL.
 */
#include "qemu/osdep.h"
#include "net/net.h"
#include "net/vhost_net.h"
#include "qemu/iov.h"
#include "sbckpt/hooks.h"
#include "sbckpt/machine/net-hold.h"
#include "system/replay.h"
#include "system/runstate.h"

static sbckpt_frames *frames;   /* NULL until they are first needed */
static bool is_holding;

static bool is_card(NetClientState *nc)
{
    return nc->info->type == NET_CLIENT_DRIVER_NIC;
}

static const uint8_t *card_mac(NetClientState *nc)
{
    return qemu_get_nic(nc)->conf->macaddr.a;
}

/*
 * A name that the card's queue has in a restored machine too: the MAC address,
 * and how many queues with that address come before it.
 */
static char *card_name(NetClientState *card)
{
    g_autofree char *mac = qemu_mac_strdup_printf(card_mac(card));
    NetClientState *nc;
    unsigned before = 0;

    QTAILQ_FOREACH(nc, &net_clients, next) {
        if (nc == card) {
            break;
        }
        before += is_card(nc) &&
                  !memcmp(card_mac(nc), card_mac(card), sizeof(MACAddr));
    }
    return g_strdup_printf("%s/%u", mac, before);
}

static NetClientState *card_find(const char *name)
{
    NetClientState *nc;

    QTAILQ_FOREACH(nc, &net_clients, next) {
        g_autofree char *its_name = is_card(nc) ? card_name(nc) : NULL;

        if (!g_strcmp0(its_name, name)) {
            return nc;
        }
    }
    return NULL;
}

bool sbqemu_net_takes(NetClientState *sender, const struct iovec *iov,
                      int iovcnt)
{
    g_autofree char *name = NULL;
    g_autofree void *data = NULL;
    size_t length;

    if (!frames || (!is_holding && sbckpt_frames_are_empty(frames)) ||
        !is_card(sender)) {
        return false;
    }
    name = card_name(sender);
    length = iov_size(iov, iovcnt);
    data = g_malloc(length);
    iov_to_buf(iov, iovcnt, 0, data, length);
    sbckpt_frames_add(frames, name, sender->peer->vnet_hdr_len, data, length);
    return true;
}

/* A restored card may have a back end with another virtio header, or none. */
static void frame_send(void *opaque, const char *name, size_t header_bytes,
                       const void *data, size_t length)
{
    NetClientState *card = card_find(name);

    if (!card || !card->peer || length > NET_BUFSIZE) {
        return;
    }
    if (header_bytes == card->peer->vnet_hdr_len) {
        qemu_send_packet(card, data, length);
    } else {
        qemu_send_packet_raw(card, data + header_bytes, length - header_bytes);
    }
}

static void frames_flush(void)
{
    if (!is_holding && runstate_is_running()) {
        sbckpt_frames_drain(frames, frame_send, NULL);
    }
}

static void run_state_changed(void *opaque, bool running, RunState state)
{
    frames_flush();
}

/* Waking from S3 tells no handler of run states. */
static void guest_woke(Notifier *notifier, void *reason)
{
    frames_flush();
}

static void frames_replace(sbckpt_frames *list)
{
    static Notifier on_wakeup = { .notify = guest_woke };

    if (!frames) {
        /* After the cards', since a back end may answer at once. */
        qemu_add_vm_change_state_handler_prio(run_state_changed, NULL, INT_MAX);
        qemu_register_wakeup_notifier(&on_wakeup);
    }
    sbckpt_frames_free(frames);
    frames = list;
}

static int frames_prepare(sbckpt_error *error)
{
    sbckpt_frames *list;

    if (frames) {
        return 0;
    }
    if (sbckpt_frames_new(&list, error) < 0) {
        return error->code;
    }
    frames_replace(list);
    return 0;
}

int sbqemu_net_hold(sbckpt_error *error)
{
    NetClientState *nc;

    if (replay_mode != REPLAY_MODE_NONE) {
        return sbqemu_error_setf(error, -ENOEXEC, "a guest that is recorded "
                                 "or replayed cannot be in a group");
    }
    QTAILQ_FOREACH(nc, &net_clients, next) {
        if (is_card(nc) && get_vhost_net(nc->peer)) {
            return sbqemu_error_setf(error, -ENOEXEC, "the network back end "
                                     "'%s' uses vhost, whose frames cannot be "
                                     "held; give it vhost=off", nc->peer->name);
        }
    }
    if (frames_prepare(error) < 0) {
        return error->code;
    }
    is_holding = true;
    return 0;
}

void sbqemu_net_release(void)
{
    is_holding = false;
    frames_flush();
}

void sbqemu_net_save(sbckpt_parts *parts)
{
    if (frames) {
        sbckpt_frames_save(frames, parts);
    }
}

bool sbqemu_net_is_held(void)
{
    return is_holding;
}

int sbqemu_net_read(sbckpt_snapshot *checkpoint, sbckpt_frames **list,
                    sbckpt_error *error)
{
    if (sbckpt_frames_new(list, error) < 0) {
        return error->code;
    }
    if (sbckpt_frames_load(*list, checkpoint, error) < 0) {
        g_clear_pointer(list, sbckpt_frames_free);
        return error->code;
    }
    return 0;
}

void sbqemu_net_load(sbckpt_frames *list)
{
    frames_replace(list);
}
