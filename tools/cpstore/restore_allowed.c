/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The names that a description may use. Nothing here lets QEMU reach the host: add a name only
 * after reading what QEMU does with it. An entry that ends in * stands for any ending.
 */
#include "restore.h"

// clang-format off
static const char *const machines[] = {"isapc", "pc-i440fx-*", "pc-q35-*", NULL};

static const char *const machine_properties[] = {
    "acpi", "default-bus-bypass-iommu", "fd-bootchk", "graphics", "hpet", "i8042", "max-fw-size",
    "max-ram-below-4g", "nvdimm", "pic", "pit", "sata", "smbios-entry-point-type", "smbus", "smm",
    "usb", "vmport", "x-oem-id", "x-oem-table-id", "x-south-bridge", NULL,
};

/* Devices that QEMU emulates by itself, whose only ways out are their back ends. */
static const char *const drivers[] = {
    /* Buses */
    "i82801b11-bridge", "ioh3420", "pci-bridge", "pcie-pci-bridge", "pcie-root-port", "pxb",
    "pxb-pcie", "x3130-upstream", "xio3130-downstream",
    /* Storage */
    "am53c974", "dc390", "floppy", "ich9-ahci", "ide-cd", "ide-cf", "ide-hd", "isa-fdc", "isa-ide",
    "lsi53c810", "lsi53c895a", "megasas", "megasas-gen2", "mptsas1068", "piix3-ide", "piix4-ide",
    "pvscsi", "scsi-cd", "scsi-hd", "sd-card", "sdhci-pci", "virtio-blk-pci*", "virtio-scsi-pci*",
    /* Network */
    "e1000*", "i8255*", "i82562", "i82801", "igb", "ne2k_isa", "ne2k_pci", "pcnet", "rtl8139",
    "tulip", "virtio-net-pci*", "vmxnet3",
    /* Ports and input */
    "i8042", "isa-debugcon", "isa-parallel", "isa-serial", "pci-serial*", "sbckpt-port",
    "virtconsole", "virtio-keyboard-pci", "virtio-mouse-pci", "virtio-multitouch-pci",
    "virtio-serial-pci*", "virtio-tablet-pci", "virtserialport",
    /* USB */
    "ich9-usb-*", "nec-usb-xhci", "pci-ohci", "piix3-usb-uhci", "piix4-usb-uhci", "qemu-xhci",
    "usb-bot", "usb-ehci", "usb-hub", "usb-kbd", "usb-mouse", "usb-storage", "usb-tablet",
    "usb-uas",
    /* Display */
    "VGA", "bochs-display", "cirrus-vga", "isa-cirrus-vga", "isa-vga", "ramfb", "secondary-vga",
    "virtio-gpu-pci", "virtio-vga", "vmware-svga",
    /* Sound */
    "AC97", "ES1370", "adlib", "cs4231a", "gus", "hda-duplex", "hda-micro", "hda-output",
    "ich9-intel-hda", "intel-hda", "sb16",
    /* The rest */
    "amd-iommu", "cpu", "i6300esb", "ib700", "intel-iommu", "isa-debug-exit", "nvdimm", "pc-dimm",
    "pvpanic", "pvpanic-pci", "virtio-balloon-pci*", "virtio-iommu-pci", "virtio-rng-pci*",
    "vmclock", "vmcoreinfo", "vmgenid", NULL,
};

/*
 * The properties of those devices that may be strings. Flags and numbers need no list: they reach
 * QEMU typed, so none of them can pass for a path.
 */
static const char *const text_properties[] = {
    /* Places */
    "addr", "masterbus", "port",
    /* Text for the guest */
    "device_id", "duplex", "hba_serial", "mac", "model", "name", "product", "serial", "vendor",
    "ver",
    /* Enumerations */
    "bios-chs-trans", "disable-legacy", "drive-type", "eim", "fallback", "fdtypeA", "fdtypeB",
    "granule", "intremap", "msi", "msix", "write-cache", "x-speed", "x-width", NULL,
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
// clang-format on

static bool is_listed(const char *const *list, const char *name)
{
    for (; *list; list++) {
        size_t stem = strcspn(*list, "*");
        if ((*list)[stem] ? strncmp(*list, name, stem) == 0 : strcmp(*list, name) == 0)
            return true;
    }
    return false;
}

bool restore_allows_machine(const char *type)
{
    return is_listed(machines, type);
}

bool restore_allows_machine_property(const char *name)
{
    return is_listed(machine_properties, name);
}

bool restore_allows_driver(const char *driver)
{
    return is_listed(drivers, driver);
}

bool restore_allows_text_property(const char *name)
{
    return is_listed(text_properties, name);
}

bool restore_allows_global(const char *driver, const char *property)
{
    char name[300];
    snprintf(name, sizeof(name), "%s.%s", driver, property);
    return is_listed(globals, name);
}
