/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The one list of what a machine may be made of. Entries are patterns for fnmatch().
 *
 * A name belongs here only if QEMU's source shows both of these:
 *
 *  - It is captured whole. All that the guest can see of it is in RAM blocks, in sbckpt drives or
 *    in its saved state, and each of its writes to RAM reaches the dirty log before a pause ends.
 *  - If a restore takes it from a store, it gives a forger no way to reach the host.
 *
 * test/system/test_devices.py fails for a storage, network or display device that is listed here
 * and that it does not put under load.
 */
#include <fnmatch.h>

#include "util/base.h"

// clang-format off
static const char *const machines[] = {"isapc", "pc-i440fx-*", "pc-q35-*", NULL};

static const char *const machine_options[] = {
    "acpi", "default-bus-bypass-iommu", "fd-bootchk", "graphics", "hpet", "i8042", "max-fw-size",
    "max-ram-below-4g", "nvdimm", "pic", "pit", "sata", "smbios-entry-point-type", "smbus", "smm",
    "usb", "vmport", "x-oem-id", "x-oem-table-id", "x-south-bridge", NULL,
};

/* Devices that QEMU emulates by itself, whose only ways out are their back ends. */
static const char *const devices[] = {
    /* Buses */
    "i82801b11-bridge", "ioh3420", "pci-bridge", "pci-bridge-seat", "pcie-pci-bridge",
    "pcie-root-port", "pxb", "pxb-pcie", "x3130-upstream", "xio3130-downstream",
    /* Storage */
    "floppy", "ich9-ahci", "ide-cd", "ide-cf", "ide-hd", "isa-fdc", "isa-ide", "lsi53c810",
    "lsi53c895a", "megasas", "megasas-gen2", "mptsas1068", "piix3-ide", "piix4-ide", "pvscsi",
    "scsi-cd", "scsi-hd", "usb-bot", "usb-storage", "virtio-blk-pci*", "virtio-scsi-pci*",
    /* Network */
    "e1000*", "i8255*", "i82562", "i82801", "igb", "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139",
    "tulip", "virtio-net-pci*", "vmxnet3",
    /* Ports and input */
    "i8042", "isa-debugcon", "isa-parallel", "isa-serial", "pci-serial", "pci-serial-4x",
    "sbckpt-port", "virtconsole", "virtio-keyboard-pci", "virtio-mouse-pci",
    "virtio-multitouch-pci", "virtio-serial-pci*", "virtio-tablet-pci", "virtserialport",
    /* USB */
    "ich9-usb-*", "nec-usb-xhci", "pci-ohci", "piix3-usb-uhci", "piix4-usb-uhci", "qemu-xhci",
    "usb-ehci", "usb-hub", "usb-kbd", "usb-mouse", "usb-redir", "usb-tablet",
    /* Display */
    "VGA", "bochs-display", "cirrus-vga", "isa-cirrus-vga", "isa-vga", "qxl", "qxl-vga", "ramfb",
    "secondary-vga", "virtio-gpu-pci", "virtio-vga",
    /* Sound */
    "AC97", "ES1370", "cs4231a", "gus", "hda-duplex", "hda-micro", "hda-output", "ich9-intel-hda",
    "intel-hda", "sb16",
    /* Memory */
    "nvdimm", "pc-dimm", "virtio-balloon-pci*", "virtio-mem-pci",
    /* The rest */
    "cpu", "i6300esb", "ib700", "intel-iommu", "isa-debug-exit", "pvpanic", "pvpanic-pci",
    "tpm-crb", "tpm-tis", "virtio-iommu-pci", "virtio-rng-pci*", "vmclock", "vmcoreinfo", "vmgenid",
    /* QEMU blocks migration, and so checkpoints, while the guest has it mounted. */
    "virtio-9p-pci*", NULL,
};

/*
 * Those of them that an exact recording may have. A name belongs here only if all of these hold:
 *
 *  - It acts only in the guest's accesses, on virtual timers and in logged events: it has no plain
 *    bottom half, and reads no clock of the host.
 *  - Saving it changes nothing, and a load gives back exactly what was saved, every timer included.
 *    qemu-blockdriver/replay/device-state.c supplies what the migration stream lacks.
 */
static const char *const recorded_devices[] = {
    /* Buses */
    "i82801b11-bridge", "ioh3420", "pci-bridge", "pci-bridge-seat", "pcie-pci-bridge",
    "pcie-root-port", "pxb", "pxb-pcie", "x3130-upstream", "xio3130-downstream",
    /* Storage */
    "floppy", "ich9-ahci", "ide-cd", "ide-hd", "isa-fdc", "piix3-ide", "piix4-ide",
    "virtio-blk-pci*",
    /* Network */
    "e1000*", "rtl8139", "virtio-net-pci*",
    /* Ports and input */
    "i8042", "isa-debugcon", "isa-parallel", "isa-serial", "pci-serial", "pci-serial-4x",
    "virtconsole", "virtio-serial-pci*", "virtserialport",
    /* Display */
    "VGA", "bochs-display", "isa-vga", "secondary-vga",
    /* The rest */
    "cpu", "isa-debug-exit", "pc-dimm", "pvpanic", "pvpanic-pci", "virtio-rng-pci*", "vmcoreinfo",
    "vmgenid", NULL,
};

/*
 * The properties of accepted devices that may be strings. Flags and numbers need no list: they reach
 * QEMU typed, so none of them can pass for a path.
 */
static const char *const text_properties[] = {
    /* Places */
    "addr", "masterbus", "port",
    /* Text for the guest */
    "device_id", "duplex", "guid", "hba_serial", "mac", "model", "mount_tag", "name", "product",
    "serial", "vendor", "ver",
    /* Enumerations */
    "bios-chs-trans", "disable-legacy", "drive-type", "eim", "fallback", "fdtypeA", "fdtypeB",
    "granule", "intremap", "msi", "msix", "unplugged-inaccessible", "write-cache", "x-speed",
    "x-width", NULL,
};

/* As DRIVER.PROPERTY. The values of -global are untyped, so each property has to be listed. */
static const char *const globals[] = {
    "ICH9-LPC.acpi-pci-hotplug-with-bridge-support", "ICH9-LPC.cpu-hotplug-legacy",
    "ICH9-LPC.disable_s3", "ICH9-LPC.disable_s4", "ICH9-LPC.enable_tco",
    "ICH9-LPC.memory-hotplug-support", "ICH9-LPC.noreboot", "ICH9-LPC.s4_val",
    "ICH9-LPC.smm-compat", "ICH9-LPC.x-keep-pci-slot-hpc", "ICH9-LPC.x-smi-*",
    "PIIX4_PM.acpi-pci-hotplug-with-bridge-support", "PIIX4_PM.acpi-root-pci-hotplug",
    "PIIX4_PM.disable_s3", "PIIX4_PM.disable_s4", "PIIX4_PM.memory-hotplug-support",
    "PIIX4_PM.s4_val", "PIIX4_PM.smm-compat", "cfi.pflash01.secure", "hpet.hpet-intcap",
    "hpet.msi", "hpet.timers", "i440FX-pcihost.pci-hole64-size", "i8042.extended-state",
    "i8042.kbd-throttle", "ioapic.version", "isa-fdc.bootindexA", "isa-fdc.bootindexB",
    "isa-fdc.fallback", "isa-fdc.fdtypeA", "isa-fdc.fdtypeB", "kvm-pit.lost_tick_policy",
    "mc146818rtc.base_year", "mc146818rtc.lost_tick_policy", "mch.extended-tseg-mbytes",
    "mch.smbase-smram", "q35-pcihost.pci-hole64-size", NULL,
};

/*
 * Back ends carry frames or bytes, and keep nothing of the guest's. A restore never takes their
 * types from a store. vhost logs what it writes to RAM, or else QEMU blocks migration.
 */
static const char *const netdevs[] = {
    "bridge", "dgram", "hubport", "l2tpv3", "socket", "stream", "tap", "user", "vhost-user", NULL,
};

static const char *const chardevs[] = {
    "file", "gdb", "hub", "memory", "mux", "null", "pipe", "pty", "ringbuf", "serial", "socket",
    "spiceport", "spicevmc", "stdio", "udp", "vc", NULL,
};

static const char *const objects[] = {
    /* Memory and entropy */
    "memory-backend-file", "memory-backend-memfd", "memory-backend-ram", "memory-backend-shm",
    "rng-builtin", "rng-egd", "rng-random",
    /* Network filters that change no frame */
    "filter-buffer", "filter-dump", "filter-mirror", "filter-redirector", "filter-replay",
    /* What the guest cannot see */
    "authz-*", "input-barrier", "input-linux", "iothread", "main-loop", "qtest", "sbckpt",
    "sbckpt-job", "secret", "secret_keyring", "thread-context", "throttle-group", "tls-creds-*",
    NULL,
};

/* These pass every byte on unchanged, and hold none back once drained. raw's window is described. */
static const char *const block_nodes[] = {
    "blkdebug", "blkreplay", "copy-before-write", "copy-on-read", "mirror_top", "raw", "throttle",
    NULL,
};

#define UNKNOWN "it is not known to be captured whole; "

static const struct {
    const char *const *names;
    const char *refusal;
} kinds[] = {
    [SBCKPT_ALLOWED_MACHINE] = {machines, UNKNOWN "use pc or q35"},
    [SBCKPT_ALLOWED_MACHINE_OPTION] = {machine_options, "no checkpoint describes it; leave it out"},
    [SBCKPT_ALLOWED_DEVICE] = {devices, UNKNOWN "use one that sbckpt-machine(7) lists"},
    [SBCKPT_ALLOWED_TEXT_PROPERTY] = {text_properties, "no restore would set it; leave it out"},
    [SBCKPT_ALLOWED_GLOBAL] = {globals, "no restore would set it; leave it out"},
    [SBCKPT_ALLOWED_NETDEV] = {netdevs, UNKNOWN "use user, tap, stream or dgram"},
    [SBCKPT_ALLOWED_CHARDEV] = {chardevs, UNKNOWN "use a socket, a file or a terminal"},
    [SBCKPT_ALLOWED_OBJECT] = {objects, UNKNOWN "leave it out"},
    [SBCKPT_ALLOWED_BLOCK_NODE] = {block_nodes,
        "it is not known to pass every byte on unchanged; leave it out"},
    [SBCKPT_ALLOWED_RECORDED] = {recorded_devices,
        "it is not known to replay exactly; use one that sbckpt-replay(7) lists"},
};

#define USE_DISK "; use an sbckpt drive on virtio-blk-pci or scsi-hd"

/* What more there is to say of some devices. The first that matches counts. */
static const struct {
    const char *pattern, *refusal;
} device_refusals[] = {
    {"vhost-user-blk*", "its disk is in another process" USE_DISK},
    {"vhost-*scsi*", "its disks are outside QEMU" USE_DISK},
    {"scsi-block", "it passes commands to a device of the host" USE_DISK},
    {"scsi-generic", "it passes commands to a device of the host" USE_DISK},
    {"virtio-pmem*", "its contents are a file of the host" USE_DISK},
    {"vhost-user-fs*", "its files are the host's" USE_DISK},
    {"nvme*", "it is non-migratable: QEMU saves no state of nvme" USE_DISK},
    {"usb-uas", "QEMU saves none of its state; use usb-storage"},
    {"sd*", "QEMU saves only part of an SD controller's state; use usb-storage"},
    {"vhost-*vsock*", "its connections are outside QEMU; use virtserialport or a network card"},
    {"vhost-*", "its state is outside QEMU; use the virtio device that QEMU emulates"},
    {"vfio-*", "its state is in the host's hardware; use a device that QEMU emulates"},
    {"usb-host", "its state is in the host's hardware; use a device that QEMU emulates"},
    {"ivshmem*", "other processes write to its memory unlogged; use a network card"},
    {"vmware-svga", "it writes to its memory without logging it; use VGA or virtio-vga"},
    {"acpi-erst", "it writes to its memory without logging it; leave it out"},
    {"ati-vga", "QEMU saves none of its state; use VGA or virtio-vga"},
    {"pci-serial-2x", "QEMU crashes as it saves its state; use pci-serial-4x"},
    {"adlib", "QEMU saves none of its state; use sb16 or intel-hda"},
    {"amd-iommu", "QEMU saves none of its state; use intel-iommu or virtio-iommu-pci"},
};
// clang-format on

bool sbckpt_is_allowed(sbckpt_allowed_kind kind, const char *name)
{
    for (const char *const *pattern = kinds[kind].names; *pattern; pattern++) {
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    }
    return false;
}

const char *sbckpt_why_not_allowed(sbckpt_allowed_kind kind, const char *name)
{
    for (size_t i = 0; kind == SBCKPT_ALLOWED_DEVICE && i < SB_COUNT(device_refusals); i++) {
        if (fnmatch(device_refusals[i].pattern, name, 0) == 0)
            return device_refusals[i].refusal;
    }
    return kinds[kind].refusal;
}
