/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Finds SCSI and TPM commands that a pause has caught half done.  No checkpoint
 * is taken at such an instant.
 *
 * Draining finishes the I/O that is under way, but a command may have more to
 * do, as a large UNMAP has.  And only virtio-scsi has then told the guest.
 * Other controllers do that from a bottom half, or once the guest has answered,
 * and most cannot save a command meanwhile: they lose it, or abort QEMU.
 */
#include "qemu/osdep.h"
#include "hw/scsi/scsi.h"
#include "qapi/error.h"
#include "qemu/main-loop.h"
#include "system/block-backend.h"
#include "sbckpt/machine/internal.h"

static SCSIDevice *scsi_device_of(BlockBackend *blk)
{
    return (SCSIDevice *)object_dynamic_cast(OBJECT(blk_get_attached_dev(blk)),
                                             TYPE_SCSI_DEVICE);
}

static bool is_on(SCSIDevice *device, const char *controller)
{
    return object_dynamic_cast(OBJECT(device->qdev.parent_bus->parent),
                               controller);
}

static bool saves_commands(SCSIDevice *device)
{
    return is_on(device, "virtio-scsi-device") || is_on(device, "mptsas1068") ||
           is_on(device, "usb-storage-dev");
}

static int device_check(SCSIDevice *device, Error **errp)
{
    SCSIRequest *request;

    QEMU_LOCK_GUARD(&device->requests_lock);
    QTAILQ_FOREACH(request, &device->requests, next) {
        /* I/O that began in the drained section waits for its end. */
        if (request->aiocb || !saves_commands(device)) {
            error_setg(errp, "device %s is in the middle of a command that it "
                       "cannot save",
                       object_get_typename(OBJECT(request->bus->qbus.parent)));
            return request->aiocb ? -EAGAIN : -EBUSY;
        }
    }
    return 0;
}

int sbqemu_machine_settle(Error **errp)
{
    BlockBackend *blk;
    int ret = 0;

    /* Saving would wait for it, and its interrupt might then be too late. */
    if (sbqemu_tpm_is_busy()) {
        error_setg(errp, "the TPM is in the middle of a command");
        return -EAGAIN;
    }
    for (blk = blk_all_next(NULL); blk; blk = blk_all_next(blk)) {
        SCSIDevice *device = scsi_device_of(blk);

        /* Runs the bottom halves that report what the drain has completed. */
        if (device && !is_on(device, "virtio-scsi-device")) {
            aio_poll(qemu_get_aio_context(), false);
            break;
        }
    }
    for (blk = blk_all_next(NULL); blk && ret == 0; blk = blk_all_next(blk)) {
        SCSIDevice *device = scsi_device_of(blk);

        ret = device ? device_check(device, errp) : 0;
    }
    return ret;
}
