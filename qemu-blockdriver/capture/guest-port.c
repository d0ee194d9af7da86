/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * -device sbckpt-port is a virtio-serial port over which the guest asks for its
 * own snapshots.  libsbckpt speaks the protocol, and this moves the bytes.  The
 * port is used only under the BQL, so the producer's threads post what they
 * have to tell to the main thread.
 */
#include "qemu/osdep.h"
#include "hw/qdev-properties.h"
#include "hw/virtio/virtio-serial.h"
#include "migration/vmstate.h"
#include "qapi/error.h"
#include "qemu/error-report.h"
#include "qemu/main-loop.h"
#include "qemu/timer.h"
#include "sbckpt/capture/producer.h"
#include "sbckpt/capture/rewind.h"
#include "sbckpt/machine/ram.h"
#include "sbckpt/main-thread.h"
#include "system/replay.h"
#include "system/runstate.h"

#define TYPE_SBCKPT_PORT "sbckpt-port"
OBJECT_DECLARE_SIMPLE_TYPE(SbckptPort, SBCKPT_PORT)

struct SbckptPort {
    VirtIOSerialPort parent;
    uint32_t min_interval_ms;
    sbckpt_port *handle;
    QEMUBH *flush_bh;       /* NULL unless it is plugged in */
    uint8_t state[SBCKPT_PORT_STATE_BYTES];
};

/* A second would double the guest's rate. */
static bool is_plugged;

/* A stopped guest is left as it is: its pause may be a checkpoint's. */
static void reply_flush(void *opaque)
{
    SbckptPort *self = opaque;
    VirtIOSerialPort *port = &self->parent;
    const char *reply = sbckpt_port_get_reply(self->handle);

    if (!runstate_is_running()) {
        return;
    }
    if (*reply) {
        sbckpt_port_sent(self->handle,
                         virtio_serial_write(port, (const uint8_t *)reply,
                                             strlen(reply)));
    }
    if (port->throttled && !sbckpt_port_is_busy(self->handle)) {
        virtio_serial_throttle_port(port, false);
    }
}

static void flush_schedule(VirtIOSerialPort *port)
{
    if (SBCKPT_PORT(port)->flush_bh) {
        qemu_bh_schedule(SBCKPT_PORT(port)->flush_bh);
    }
}

typedef struct SaveEvent {
    SbckptPort *self;
    char *id;       /* of one that is captured; else it has settled */
    bool is_stable;
} SaveEvent;

static void event_deliver(void *opaque)
{
    g_autofree SaveEvent *event = opaque;
    g_autofree char *id = event->id;
    SbckptPort *self = event->self;

    flush_schedule(&self->parent);
    if (id) {
        sbckpt_port_captured(self->handle, id);
    } else {
        sbckpt_port_settled(self->handle, event->is_stable);
        object_unref(self);
    }
}

static void event_post(SaveEvent event)
{
    sbqemu_main_post(event_deliver, g_memdup2(&event, sizeof(event)));
}

static void save_captured(void *self, const char *id,
                          const sbckpt_error *failure)
{
    if (!failure) {
        event_post((SaveEvent) { self, g_strdup(id) });
    }
}

static void save_settled(void *self, const char *id,
                         const sbckpt_error *failure)
{
    event_post((SaveEvent) { self, .is_stable = !failure });
}

/* The device may be unplugged before the snapshot settles. */
static bool save_start(void *self, sbckpt_save_kind kind)
{
    sbckpt_save_options options =
        SBCKPT_INIT(sbckpt_save_options, .kind = kind, .opaque = self,
                    .on_captured = save_captured, .on_settled = save_settled);

    if (!sbqemu_producer_save(&options, NULL)) {
        return false;
    }
    object_ref(self);
    return true;
}

/* What is not taken stays in the guest's queue, so a flood costs no memory. */
static ssize_t port_have_data(VirtIOSerialPort *port, const uint8_t *data,
                              ssize_t length)
{
    SbckptPort *self = SBCKPT_PORT(port);
    ssize_t taken = sbckpt_port_receive(self->handle, data, length);

    /*
     * The close may have overtaken a write, so the line still counts.  The rest
     * goes at once, before it can be answered to whoever opens the port next.
     */
    if (!port->guest_connected) {
        sbckpt_port_hang_up(self->handle);
        return length;
    }
    if (taken < length) {
        virtio_serial_throttle_port(port, true);
    }
    flush_schedule(port);
    return taken;
}

static void port_set_guest_connected(VirtIOSerialPort *port, int is_connected)
{
    if (!is_connected) {
        sbckpt_port_hang_up(SBCKPT_PORT(port)->handle);
        virtio_serial_throttle_port(port, false);
    }
    flush_schedule(port);
}

static void port_enable_backend(VirtIOSerialPort *port, bool is_running)
{
    if (is_running &&
        (port->throttled || sbckpt_port_is_busy(SBCKPT_PORT(port)->handle))) {
        flush_schedule(port);
    }
}

static int port_pre_save(void *opaque)
{
    SbckptPort *self = opaque;

    sbckpt_port_store(self->handle, self->state);
    return 0;
}

static int port_post_load(void *opaque, int version)
{
    SbckptPort *self = opaque;
    const char *origin = runstate_check(RUN_STATE_INMIGRATE) ?
                         sbqemu_ram_status().origin : sbqemu_rewind_target();
    sbckpt_error error;

    if (sbckpt_port_load(self->handle, self->state, origin, &error)) {
        error_report("sbckpt: %s", error.message);
        return -EINVAL;
    }
    return 0;
}

static const VMStateDescription port_vmstate = {
    .name = TYPE_SBCKPT_PORT,
    .version_id = 1,
    .minimum_version_id = 1,
    .pre_save = port_pre_save,
    .post_load = port_post_load,
    .fields = (const VMStateField[]) {
        VMSTATE_BUFFER(state, SbckptPort),
        VMSTATE_END_OF_LIST()
    },
};

static void port_realize(DeviceState *dev, Error **errp)
{
    SbckptPort *self = SBCKPT_PORT(dev);
    uint64_t interval_ns = (uint64_t)self->min_interval_ms * SCALE_MS;
    sbckpt_port_options options =
        SBCKPT_INIT(sbckpt_port_options, .min_interval_ns = interval_ns,
                    .save = save_start, .opaque = self);
    sbckpt_error error;

    if (is_plugged) {
        error_setg(errp, "a machine has one " TYPE_SBCKPT_PORT " at most");
    } else if (self->parent.id == 0) {
        error_setg(errp, "port number 0 is reserved for a console");
    } else if (replay_mode != REPLAY_MODE_NONE) {
        error_setg(errp, "the replies of " TYPE_SBCKPT_PORT " cannot be "
                   "recorded or replayed");
    } else if (sbckpt_port_new(&options, &self->handle, &error) < 0) {
        sbqemu_error_give(&error, errp);
    } else {
        is_plugged = true;
        self->flush_bh = virtio_bh_new_guarded(dev, reply_flush, self);
        virtio_serial_open(&self->parent);
    }
}

static void port_unrealize(DeviceState *dev)
{
    g_clear_pointer(&SBCKPT_PORT(dev)->flush_bh, qemu_bh_delete);
    is_plugged = false;
}

static void port_init(Object *obj)
{
    VIRTIO_SERIAL_PORT(obj)->name = g_strdup("sbckpt");
}

static void port_finalize(Object *obj)
{
    sbckpt_port_free(SBCKPT_PORT(obj)->handle);
}

static const Property port_properties[] = {
    DEFINE_PROP_UINT32("min-interval-ms", SbckptPort, min_interval_ms, 1000),
};

static void port_class_init(ObjectClass *oc, void *data)
{
    DeviceClass *dc = DEVICE_CLASS(oc);
    VirtIOSerialPortClass *pc = VIRTIO_SERIAL_PORT_CLASS(oc);

    dc->desc = "Port over which the guest asks for sbckpt snapshots";
    dc->vmsd = &port_vmstate;
    device_class_set_props(dc, port_properties);
    pc->realize = port_realize;
    pc->unrealize = port_unrealize;
    pc->have_data = port_have_data;
    pc->guest_writable = flush_schedule;
    pc->set_guest_connected = port_set_guest_connected;
    pc->enable_backend = port_enable_backend;
}

static const TypeInfo port_types[] = {
    {
        .name = TYPE_SBCKPT_PORT,
        .parent = TYPE_VIRTIO_SERIAL_PORT,
        .instance_size = sizeof(SbckptPort),
        .instance_init = port_init,
        .instance_finalize = port_finalize,
        .class_init = port_class_init,
    },
};

DEFINE_TYPES(port_types)
