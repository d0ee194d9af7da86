/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Describes the board: its type and options, memory, clocks and booting. */
#include "qemu/osdep.h"
#include "exec/cpu-common.h"
#include "hw/boards.h"
#include "net/net.h"
#include "qemu/config-file.h"
#include "qemu/option.h"
#include "qemu/uuid.h"
#include "system/hostmem.h"
#include "system/kvm.h"
#include "system/numa.h"
#include "system/runstate-action.h"
#include "system/system.h"
#include "sbckpt/machine/internal.h"
#include "sbckpt/machine/tables.h"

static const char *const board_properties[] = {
    "acpi", "default-bus-bypass-iommu", "fd-bootchk", "graphics", "hpet",
    "i8042", "max-fw-size", "max-ram-below-4g", "nvdimm", "pic", "pit", "sata",
    "smbios-entry-point-type", "smbus", "smm", "usb", "vmport", "x-oem-id",
    "x-oem-table-id", "x-south-bridge", NULL,
};

static QDict *describe_accelerator(void)
{
    if (!kvm_enabled()) {
        return qdict_from_jsonf_nofail("{'name': 'tcg'}");
    }
    return qdict_from_jsonf_nofail("{'name': 'kvm', 'kernel-irqchip': %s}",
                                   !kvm_kernel_irqchip_allowed() ? "off" :
                                   kvm_kernel_irqchip_split() ? "split" : "on");
}

static QDict *describe_smp(const CpuTopology *smp)
{
    return qdict_from_jsonf_nofail(
        "{'cpus': %u, 'maxcpus': %u, 'sockets': %u, 'dies': %u,"
        " 'modules': %u, 'cores': %u, 'threads': %u}",
        smp->cpus, smp->max_cpus, smp->sockets, smp->dies,
        smp->modules, smp->cores, smp->threads);
}

/* NULL for none. */
static const char *backend_id(HostMemoryBackend *backend)
{
    return backend ? object_get_canonical_path_component(OBJECT(backend))
                   : NULL;
}

static int append_backend(Object *obj, void *backends)
{
    HostMemoryBackend *backend =
        (HostMemoryBackend *)object_dynamic_cast(obj, TYPE_MEMORY_BACKEND);

    if (backend) {
        qlist_append((QList *)backends, qdict_from_jsonf_nofail(
            "{'id': %s, 'size': %" PRIu64 ", 'canonical-path': %i}",
            backend_id(backend), backend->size, backend->use_canonical_path));
    }
    return 0;
}

/* The length in use of a resizeable block is the guest's to change. */
static int append_block(RAMBlock *block, void *blocks)
{
    if (qemu_ram_is_migratable(block)) {
        qlist_append((QList *)blocks, qdict_from_jsonf_nofail(
            "{'name': %s, 'max-size': %" PRIu64 "}", qemu_ram_get_idstr(block),
            (uint64_t)qemu_ram_get_max_length(block)));
    }
    return 0;
}

static QDict *describe_node(MachineState *ms, int index)
{
    const NodeInfo *info = &ms->numa_state->nodes[index];
    QDict *node = qdict_new();
    QList *cpus = qlist_new();

    qdict_put_int(node, "size", info->node_mem);
    sbqemu_put_text(node, "backend", backend_id(info->node_memdev));
    for (int i = 0; i < ms->possible_cpus->len; i++) {
        if (ms->possible_cpus->cpus[i].props.node_id == index) {
            qlist_append_int(cpus, i);
        }
    }
    qdict_put(node, "cpus", cpus);
    if (ms->numa_state->have_numa_distance) {
        QList *distances = qlist_new();

        for (int i = 0; i < ms->numa_state->num_nodes; i++) {
            qlist_append_int(distances, info->distance[i]);
        }
        qdict_put(node, "distances", distances);
    }
    return node;
}

static QDict *describe_memory(MachineState *ms)
{
    QDict *memory = qdict_new();
    QList *backends = qlist_new();
    QList *blocks = qlist_new();
    QList *nodes = qlist_new();

    qdict_put_int(memory, "size", ms->ram_size);
    qdict_put_int(memory, "max-size", ms->maxram_size);
    qdict_put_int(memory, "slots", ms->ram_slots);
    sbqemu_put_text(memory, "backend", backend_id(ms->memdev));
    object_child_foreach(object_get_objects_root(), append_backend, backends);
    qdict_put(memory, "backends", backends);
    qemu_ram_foreach_block(append_block, blocks);
    qdict_put(memory, "blocks", blocks);
    for (int i = 0; ms->numa_state && i < ms->numa_state->num_nodes; i++) {
        qlist_append(nodes, describe_node(ms, i));
    }
    qdict_put(memory, "nodes", nodes);
    return memory;
}

/* What the command line gave to two members of its option @group. */
static QDict *describe_options(const char *group, const char *first,
                               const char *second)
{
    QemuOpts *opts = qemu_opts_find(qemu_find_opts(group), NULL);
    QDict *options = qdict_new();

    sbqemu_put_text(options, first, qemu_opt_get(opts, first));
    sbqemu_put_text(options, second, qemu_opt_get(opts, second));
    return options;
}

static QDict *describe_boot(MachineState *ms)
{
    QDict *boot = qdict_new();

    qdict_put_bool(boot, "kernel", sbqemu_machine_has_file("file/kernel"));
    if (ms->kernel_filename) {
        sbqemu_put_text(boot, "append", ms->kernel_cmdline);
    }
    if (ms->initrd_filename && !sbqemu_machine_has_file("file/initrd")) {
        qdict_put_bool(boot, "modules", true);
    }
    sbqemu_put_text(boot, "order", ms->boot_config.order);
    qdict_put_bool(boot, "reboot", reboot_action == REBOOT_ACTION_RESET);
    return boot;
}

unsigned sbqemu_machine_count_user_networks(void)
{
    unsigned count = 0;
    NetClientState *nc;

    QTAILQ_FOREACH(nc, &net_clients, next) {
        count += nc->info->type == NET_CLIENT_DRIVER_USER;
    }
    return count;
}

void sbqemu_machine_add_board(QDict *machine)
{
    MachineState *ms = current_machine;

    qdict_put_str(machine, "type", MACHINE_GET_CLASS(ms)->name);
    qdict_put(machine, "properties",
              sbqemu_copy_properties(OBJECT(ms), board_properties));
    qdict_put(machine, "accelerator", describe_accelerator());
    qdict_put(machine, "smp", describe_smp(&ms->smp));
    qdict_put(machine, "memory", describe_memory(ms));
    qdict_put(machine, "rtc", describe_options("rtc", "base", "clock"));
    qdict_put(machine, "icount", describe_options("icount", "shift", "sleep"));
    qdict_put(machine, "boot", describe_boot(ms));
    qdict_put(machine, "tables", sbqemu_tables_list());
    qdict_put_int(machine, "user-networks",
                  sbqemu_machine_count_user_networks());
    sbqemu_put_text(machine, "tpm", sbqemu_tpm_version());
    qdict_put_bool(machine, "tpm-log", sbqemu_tables_have_tpm_log());
    if (qemu_uuid_set) {
        g_autofree char *uuid = qemu_uuid_unparse_strdup(&qemu_uuid);

        qdict_put_str(machine, "uuid", uuid);
    }
}
