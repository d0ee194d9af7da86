/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Reads the description of a machine. These tables are the only place that says which members a
 * stored description must have, and of what types, so no later code checks that again.
 */
#include "machine/json.h"
#include "util/error.h"

#define DESCRIPTION_BYTES_MAX SB_MIB
#define MALFORMED "the description of its machine is malformed"

/* These are QEMU's own limits, or far above any real machine. */
#define NUMA_NODES_MAX 128
#define NUMA_CPUS_MAX 4096
#define USER_NETWORKS_MAX 1024

typedef struct description {
    sbckpt_machine machine; /* first, so that a pointer to it is one to the whole */
    uint64_t version;
    sb_buffer allocations;
} description;

#define OPTIONAL .is_optional = true
#define LIST_OF(type, table) .struct_bytes = sizeof(type), .fields = (table)
#define IN_MACHINE(member) offsetof(sbckpt_machine, member)

static const sb_field backend_fields[] = {
    {"id", SB_FORM_TEXT, offsetof(sbckpt_memory_backend, id)},
    {"size", SB_FORM_NUMBER, offsetof(sbckpt_memory_backend, size_bytes)},
    {"canonical-path", SB_FORM_FLAG, offsetof(sbckpt_memory_backend, uses_canonical_path)},
    {0},
};

static const sb_field block_fields[] = {
    {"name", SB_FORM_TEXT, offsetof(sbckpt_memory_block, name)},
    {0},
};

static const sb_field node_fields[] = {
    {"size", SB_FORM_NUMBER, offsetof(sbckpt_numa_node, size_bytes), OPTIONAL},
    {"backend", SB_FORM_TEXT, offsetof(sbckpt_numa_node, backend), OPTIONAL},
    {"cpus", SB_FORM_VALUES, offsetof(sbckpt_numa_node, cpus), .item = SB_FORM_NUMBER,
     .max = NUMA_CPUS_MAX},
    {"distances", SB_FORM_VALUES, offsetof(sbckpt_numa_node, distances), OPTIONAL,
     .item = SB_FORM_NUMBER},
    {0},
};

static const sb_field memory_fields[] = {
    {"size", SB_FORM_NUMBER, IN_MACHINE(memory.size_bytes)},
    {"max-size", SB_FORM_NUMBER, IN_MACHINE(memory.max_size_bytes)},
    {"slots", SB_FORM_NUMBER, IN_MACHINE(memory.slots)},
    {"backend", SB_FORM_TEXT, IN_MACHINE(memory.backend), OPTIONAL},
    {"backends", SB_FORM_OBJECTS, IN_MACHINE(memory.backends),
     LIST_OF(sbckpt_memory_backend, backend_fields)},
    {"blocks", SB_FORM_OBJECTS, IN_MACHINE(memory.blocks), OPTIONAL,
     LIST_OF(sbckpt_memory_block, block_fields)},
    {"nodes", SB_FORM_OBJECTS, IN_MACHINE(memory.nodes), LIST_OF(sbckpt_numa_node, node_fields),
     .max = NUMA_NODES_MAX},
    {0},
};

static const sb_field accelerator_fields[] = {
    {"name", SB_FORM_TEXT, IN_MACHINE(accelerator)},
    {"kernel-irqchip", SB_FORM_TEXT, IN_MACHINE(kernel_irqchip), OPTIONAL},
    {0},
};

static const sb_field smp_fields[] = {
    {"cpus", SB_FORM_NUMBER, IN_MACHINE(smp.cpus)},
    {"maxcpus", SB_FORM_NUMBER, IN_MACHINE(smp.max_cpus)},
    {"sockets", SB_FORM_NUMBER, IN_MACHINE(smp.sockets)},
    {"dies", SB_FORM_NUMBER, IN_MACHINE(smp.dies)},
    {"modules", SB_FORM_NUMBER, IN_MACHINE(smp.modules)},
    {"cores", SB_FORM_NUMBER, IN_MACHINE(smp.cores)},
    {"threads", SB_FORM_NUMBER, IN_MACHINE(smp.threads)},
    {0},
};

static const sb_field cpu_fields[] = {
    {"model", SB_FORM_TEXT, IN_MACHINE(cpu.model)},
    {"identity", SB_FORM_NAMED_VALUES, IN_MACHINE(cpu.identity), .item = SB_FORM_ANY_VALUE},
    {"options", SB_FORM_NAMED_VALUES, IN_MACHINE(cpu.options), .item = SB_FORM_ANY_VALUE},
    {"features", SB_FORM_NAMED_VALUES, IN_MACHINE(cpu.features), .item = SB_FORM_FLAG},
    {0},
};

static const sb_field rtc_fields[] = {
    {"base", SB_FORM_TEXT, IN_MACHINE(rtc_base), OPTIONAL},
    {"clock", SB_FORM_TEXT, IN_MACHINE(rtc_clock), OPTIONAL},
    {0},
};

static const sb_field icount_fields[] = {
    {"shift", SB_FORM_TEXT, IN_MACHINE(icount_shift), OPTIONAL},
    {"sleep", SB_FORM_TEXT, IN_MACHINE(icount_sleep), OPTIONAL},
    {0},
};

static const sb_field boot_fields[] = {
    {"kernel", SB_FORM_FLAG, IN_MACHINE(boot.has_kernel), OPTIONAL},
    {"modules", SB_FORM_FLAG, IN_MACHINE(boot.has_modules), OPTIONAL},
    {"reboot", SB_FORM_FLAG, IN_MACHINE(boot.reboots)},
    {"append", SB_FORM_TEXT, IN_MACHINE(boot.append), OPTIONAL},
    {"order", SB_FORM_TEXT, IN_MACHINE(boot.order), OPTIONAL},
    {0},
};

static const sb_field device_fields[] = {
    {"driver", SB_FORM_TEXT, offsetof(sbckpt_device, driver)},
    {"id", SB_FORM_TEXT, offsetof(sbckpt_device, id), OPTIONAL},
    {"bus", SB_FORM_TEXT, offsetof(sbckpt_device, bus), OPTIONAL},
    {"place", SB_FORM_TEXT, offsetof(sbckpt_device, place), OPTIONAL},
    {"sector-size", SB_FORM_NUMBER_VALUE, offsetof(sbckpt_device, sector_size), OPTIONAL},
    {"backends", SB_FORM_NAMED_VALUES, offsetof(sbckpt_device, backends), .item = SB_FORM_TEXT},
    {"properties", SB_FORM_NAMED_VALUES, offsetof(sbckpt_device, properties),
     .item = SB_FORM_ANY_VALUE},
    {0},
};

static const sb_field global_fields[] = {
    {"driver", SB_FORM_TEXT, offsetof(sbckpt_global, driver)},
    {"property", SB_FORM_TEXT, offsetof(sbckpt_global, property)},
    {"value", SB_FORM_ANY_VALUE, offsetof(sbckpt_global, value)},
    {0},
};

static const sb_field window_fields[] = {
    {"offset", SB_FORM_NUMBER_VALUE, offsetof(sbckpt_drive, window_offset), OPTIONAL},
    {"size", SB_FORM_NUMBER_VALUE, offsetof(sbckpt_drive, window_size), OPTIONAL},
    {0},
};

static const sb_field drive_fields[] = {
    {"id", SB_FORM_TEXT, offsetof(sbckpt_drive, id)},
    {"read-only", SB_FORM_FLAG, offsetof(sbckpt_drive, is_read_only)},
    {"flash", SB_FORM_NUMBER_VALUE, offsetof(sbckpt_drive, flash), OPTIONAL},
    {"volume", SB_FORM_TEXT, offsetof(sbckpt_drive, volume), OPTIONAL},
    {"discard", SB_FORM_FLAG, offsetof(sbckpt_drive, discards), OPTIONAL},
    {"skip-free", SB_FORM_FLAG, offsetof(sbckpt_drive, skips_free), OPTIONAL},
    {"window", SB_FORM_OBJECT, OPTIONAL, .fields = window_fields,
     .presence_offset = offsetof(sbckpt_drive, has_window)},
    {"size", SB_FORM_NUMBER_VALUE, offsetof(sbckpt_drive, size), OPTIONAL},
    {"digest", SB_FORM_TEXT, offsetof(sbckpt_drive, digest), OPTIONAL},
    {"stamp", SB_FORM_TEXT, offsetof(sbckpt_drive, stamp), OPTIONAL},
    {0},
};

static const sb_field description_fields[] = {
    {"version", SB_FORM_NUMBER, offsetof(description, version)},
    {"type", SB_FORM_TEXT, IN_MACHINE(type)},
    {"properties", SB_FORM_NAMED_VALUES, IN_MACHINE(properties), .item = SB_FORM_ANY_VALUE},
    {"uuid", SB_FORM_TEXT, IN_MACHINE(uuid), OPTIONAL},
    {"tpm", SB_FORM_TEXT, IN_MACHINE(tpm), OPTIONAL},
    {"tpm-log", SB_FORM_FLAG, IN_MACHINE(has_tpm_log), OPTIONAL},
    {"accelerator", SB_FORM_OBJECT, .fields = accelerator_fields},
    {"smp", SB_FORM_OBJECT, .fields = smp_fields},
    {"cpu", SB_FORM_OBJECT, .fields = cpu_fields},
    {"memory", SB_FORM_OBJECT, .fields = memory_fields},
    {"rtc", SB_FORM_OBJECT, .fields = rtc_fields},
    {"icount", SB_FORM_OBJECT, .fields = icount_fields},
    {"boot", SB_FORM_OBJECT, .fields = boot_fields},
    {"tables", SB_FORM_VALUES, IN_MACHINE(tables), OPTIONAL, .item = SB_FORM_TEXT,
     .presence_offset = IN_MACHINE(has_tables)},
    {"user-networks", SB_FORM_NUMBER, IN_MACHINE(user_networks), OPTIONAL,
     .max = USER_NETWORKS_MAX},
    {"devices", SB_FORM_OBJECTS, IN_MACHINE(devices), LIST_OF(sbckpt_device, device_fields)},
    {"globals", SB_FORM_OBJECTS, IN_MACHINE(globals), LIST_OF(sbckpt_global, global_fields)},
    {"drives", SB_FORM_OBJECTS, IN_MACHINE(drives), LIST_OF(sbckpt_drive, drive_fields)},
    {0},
};

static int description_parse(sb_bytes json, const char *id, const char *program,
                             sbckpt_machine **machine, sbckpt_error *error)
{
    description *d = calloc(1, sizeof(*d));
    if (!d)
        return sb_fail_memory(error);
    d->version = SBCKPT_MACHINE_VERSION; /* so that a missing one counts as malformed */
    int result = sb_json_read(json, description_fields, d, &d->allocations, error);
    /* The members of another version may have other forms. */
    if (d->version != SBCKPT_MACHINE_VERSION)
        result =
            sb_fail(error, -ENOTSUP,
                    "%s describes its machine in version %" PRIu64 ", and this %s knows version %d",
                    id, d->version, program, SBCKPT_MACHINE_VERSION);
    if (result == -EPROTO)
        sb_error_prefix(error, MALFORMED);
    if (result == 0)
        *machine = &d->machine;
    else
        sbckpt_machine_free(&d->machine);
    return result;
}

int sbckpt_machine_parse(const char *json, size_t length, sbckpt_machine **machine,
                         sbckpt_error *error)
{
    return description_parse((sb_bytes){(const uint8_t *)json, length}, "the text", "library",
                             machine, error);
}

int sbckpt_machine_load(const sbckpt_snapshot *checkpoint, const char *program,
                        sbckpt_machine **machine, sbckpt_error *error)
{
    const char *id = sbckpt_snapshot_get_info(checkpoint)->id;
    const sbckpt_volume *volume;
    if (sbckpt_snapshot_find_volume(checkpoint, SBCKPT_MACHINE_VOLUME, &volume, NULL) != 0)
        return sb_fail(error, -EBADMSG, "%s has no description of its machine", id);
    uint64_t length = sbckpt_volume_size(volume);
    if (length > DESCRIPTION_BYTES_MAX)
        return sb_fail(error, -EPROTO, MALFORMED ": bad size");
    SB_AUTO_FREE uint8_t *json = malloc(length + 1);
    if (!json)
        return sb_fail_memory(error);
    SB_TRY(sbckpt_volume_read(volume, 0, json, length, error));
    return description_parse((sb_bytes){json, length}, id, program, machine, error);
}

void sbckpt_machine_free(sbckpt_machine *machine)
{
    if (machine)
        sb_json_free(&((description *)machine)->allocations);
    free(machine);
}

const sbckpt_value *sbckpt_value_find(const sbckpt_value *values, const char *name)
{
    while (values && strcmp(values->name, name) != 0)
        values = values->next;
    return values;
}
