/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Adds RAM and NUMA nodes. Each back end becomes private memory, and keeps its id. */
#include "machine/command/internal.h"

static void add_backend(sb_command *command, const sbckpt_memory_backend *backend)
{
    const char *id = sb_command_word(command, backend->id, "\"id\"");
    const char *main_id = command->machine->memory.backend;
    bool is_main = main_id && strcmp(main_id, id) == 0;
    bool is_libvirts = command->takes_device && sb_has_prefix(id, "ram-node");
    if (!sb_command_user_sets(command, "-object", "id", id) && !is_libvirts) {
        /* QEMU makes this one by itself, and applies -m, -mem-path and the like to it. */
        if (is_main && strcmp(id, "pc.ram") == 0 && !backend->uses_canonical_path)
            return;
        sb_command_add(command, "-object",
                       "memory-backend-ram,id=%s,size=%" PRIu64
                       ",x-use-canonical-path-for-ramblock-id=%s",
                       id, backend->size_bytes, backend->uses_canonical_path ? "on" : "off");
    }
    if (is_main)
        sb_command_add(command, "-machine", "memory-backend=%s", id);
}

static void add_node(sb_command *command, size_t index, const sbckpt_numa_node *node)
{
    sb_command_put(command, "node,nodeid=%zu", index);
    if (node->backend)
        sb_command_put(command, "memdev=%s",
                       sb_command_word(command, node->backend, "\"backend\""));
    else if (node->size_bytes != 0)
        sb_command_put(command, "mem=%" PRIu64 "B", node->size_bytes);
    for (const sbckpt_value *cpu = node->cpus; cpu; cpu = cpu->next)
        sb_command_put(command, "cpus=%s", cpu->text);
    sb_command_end(command, "-numa");
}

static void add_nodes(sb_command *command, const sbckpt_numa_node *nodes)
{
    size_t index = 0, from = 0;
    for (const sbckpt_numa_node *node = nodes; node; node = node->next)
        add_node(command, index++, node);
    for (const sbckpt_numa_node *node = nodes; node; node = node->next, from++) {
        size_t to = 0;
        for (const sbckpt_value *distance = node->distances; distance; distance = distance->next)
            sb_command_add(command, "-numa", "dist,src=%zu,dst=%zu,val=%s", from, to++,
                           distance->text);
    }
}

/*
 * QEMU gives a machine that can grow one node, unless it has some. From version 5.1 on, that is the
 * only way to a node that has a size and no back end.
 */
static bool nodes_are_implicit(const sbckpt_machine *machine)
{
    const sbckpt_numa_node *first = machine->memory.nodes;
    const char *version = strrchr(machine->type, '-');
    return first && !first->next && !first->backend && version && strverscmp(version, "-5.1") >= 0;
}

static void add_size(sb_command *command)
{
    const sbckpt_machine *machine = command->machine;
    sb_command_put(command, "size=%" PRIu64 "B", machine->memory.size_bytes);
    if (machine->memory.max_size_bytes > machine->memory.size_bytes)
        sb_command_put(command, "slots=%" PRIu64 ",maxmem=%" PRIu64 "B", machine->memory.slots,
                       machine->memory.max_size_bytes);
    sb_command_end(command, "-m");
}

void sb_command_add_memory(sb_command *command)
{
    const sbckpt_machine *machine = command->machine;
    if (!sb_command_user_has(command, "-m"))
        add_size(command);
    for (const sbckpt_memory_backend *each = machine->memory.backends; each; each = each->next)
        add_backend(command, each);
    if (!sb_command_user_has(command, "-numa") && !nodes_are_implicit(machine))
        add_nodes(command, machine->memory.nodes);
}
