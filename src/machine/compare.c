/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Tells whether a checkpoint's machine is the same as another, as far as its guest can see. Ids and
 * back ends play no part. compare_devices.c sees to the devices.
 */
#include "machine/compare.h"

#define NUMBER_TEXT_BYTES 32

static int numbers_compare(const char *what, uint64_t there, uint64_t here, sbckpt_error *error)
{
    char texts[2][NUMBER_TEXT_BYTES];
    snprintf(texts[0], sizeof(texts[0]), "%" PRId64, (int64_t)there);
    snprintf(texts[1], sizeof(texts[1]), "%" PRId64, (int64_t)here);
    return sb_texts_compare(what, texts[0], texts[1], error);
}

/* As QEMU shows a size: with three digits, and the next unit from 1000 on. */
static const char *size_show(uint64_t bytes, char text[NUMBER_TEXT_BYTES])
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double size = (double)bytes;
    size_t unit = 0;
    for (; size >= 1000; unit++)
        size /= 1024;
    snprintf(text, NUMBER_TEXT_BYTES, "%.3g %s", size, units[unit]);
    return text;
}

/* Sizes that round alike are told in bytes. */
static int sizes_compare(const char *what, uint64_t there, uint64_t here, sbckpt_error *error)
{
    char texts[2][NUMBER_TEXT_BYTES];
    SB_TRY(sb_texts_compare(what, size_show(there, texts[0]), size_show(here, texts[1]), error));
    return numbers_compare(what, there, here, error);
}

static bool is_off(const sbckpt_value *value)
{
    return value && strcmp(value->text, "off") == 0;
}

static int board_compare(const sbckpt_machine *there, const sbckpt_machine *here,
                         sbckpt_error *error)
{
    /* For these, "auto" is "on". */
    static const char *const automatic[] = {"acpi", "pic", "pit"};
    /* Only the firmware looks at the last four, or the accelerator decides. */
    static const char *const ignored[] = {"acpi",     "pic",         "pit", "fd-bootchk",
                                          "graphics", "max-fw-size", "smm", NULL};

    SB_TRY(sb_texts_compare("the machine type", there->type, here->type, error));
    for (size_t i = 0; i < SB_COUNT(automatic); i++) {
        const sbckpt_value *theirs = sbckpt_value_find(there->properties, automatic[i]);
        const sbckpt_value *ours = sbckpt_value_find(here->properties, automatic[i]);
        if (is_off(theirs) != is_off(ours))
            return sb_value_compare(theirs, ours, error);
    }
    return sb_values_compare(there->properties, here->properties, ignored, "-machine", error);
}

static void numbers_print(FILE *out, const char *name, const sbckpt_value *numbers)
{
    fprintf(out, "\"%s\": [", name);
    for (; numbers; numbers = numbers->next)
        fprintf(out, "%s%s", numbers->text, numbers->next ? ", " : "");
    fputs("]", out);
}

/* As they are stored. Returns text for free(), or NULL. */
static char *nodes_show(const sbckpt_numa_node *node)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    for (fputs("[", out); node; node = node->next) {
        fputs("{", out);
        numbers_print(out, "cpus", node->cpus);
        if (node->backend)
            fprintf(out, ", \"backend\": \"%s\"", node->backend);
        fprintf(out, ", \"size\": %" PRId64 "%s", (int64_t)node->size_bytes,
                node->distances ? ", " : "");
        if (node->distances)
            numbers_print(out, "distances", node->distances);
        fputs(node->next ? "}, " : "}", out);
    }
    fputs("]", out);
    fclose(out);
    return text;
}

/* Blocks are loaded by name, so other nodes would put them elsewhere. */
static int nodes_compare(const sbckpt_numa_node *there, const sbckpt_numa_node *here,
                         sbckpt_error *error)
{
    /* One node is as good as none, and QEMU may add it by itself. */
    if (!(there && there->next) && !(here && here->next))
        return 0;
    SB_AUTO_FREE char *theirs = nodes_show(there);
    SB_AUTO_FREE char *ours = nodes_show(here);
    return theirs && ours ? sb_texts_compare("the list of NUMA nodes", theirs, ours, error)
                          : sb_fail_memory(error);
}

static int memory_compare(const sbckpt_machine *there, const sbckpt_machine *here,
                          sbckpt_error *error)
{
    SB_TRY(sizes_compare("the RAM size", there->memory.size_bytes, here->memory.size_bytes, error));
    SB_TRY(
        numbers_compare("the number of RAM slots", there->memory.slots, here->memory.slots, error));
    SB_TRY(nodes_compare(there->memory.nodes, here->memory.nodes, error));
    /* Without slots, maxmem may be a default that has nothing to do with the guest. */
    if (here->memory.slots == 0)
        return 0;
    return sizes_compare("the RAM's maxmem", there->memory.max_size_bytes,
                         here->memory.max_size_bytes, error);
}

#define TOPOLOGY "the CPU topology (-smp): "

static int smp_compare(const sbckpt_machine *there, const sbckpt_machine *here, sbckpt_error *error)
{
    SB_TRY(numbers_compare("the number of CPUs (-smp)", there->smp.cpus, here->smp.cpus, error));
    SB_TRY(numbers_compare(TOPOLOGY "modules", there->smp.modules, here->smp.modules, error));
    SB_TRY(numbers_compare(TOPOLOGY "maxcpus", there->smp.max_cpus, here->smp.max_cpus, error));
    SB_TRY(numbers_compare(TOPOLOGY "threads", there->smp.threads, here->smp.threads, error));
    SB_TRY(numbers_compare(TOPOLOGY "cores", there->smp.cores, here->smp.cores, error));
    SB_TRY(numbers_compare(TOPOLOGY "dies", there->smp.dies, here->smp.dies, error));
    return numbers_compare(TOPOLOGY "sockets", there->smp.sockets, here->smp.sockets, error);
}

/* The first feature, from `feature` on, that is on and that `other` lacks; or NULL. */
static const sbckpt_value *feature_lacking(const sbckpt_value *feature, const sbckpt_machine *other)
{
    for (; feature; feature = feature->next) {
        const sbckpt_value *same =
            feature->number ? sbckpt_value_find(other->cpu.features, feature->name) : feature;
        if (!same || same->number != feature->number)
            break;
    }
    return feature;
}

static void features_tell(const char *verb, const sbckpt_value *first, const sbckpt_machine *other,
                          sbckpt_error *error)
{
    for (const sbckpt_value *feature = first; feature;
         feature = feature_lacking(feature->next, other))
        sb_error_suffix(error, "%s %s", feature == first ? verb : "", feature->name);
}

/* Says how to take checkpoints under KVM that do without the missing features. */
static void remedy_tell(const char *model, const sbckpt_value *missing, const sbckpt_machine *here,
                        sbckpt_error *error)
{
    sb_error_suffix(error, "; to restore under tcg, record with -cpu %s,kvm=off", model);
    for (; missing; missing = feature_lacking(missing->next, here))
        if (!sb_has_prefix(missing->name, "kvm"))
            sb_error_suffix(error, ",-%s", missing->name);
}

static int cpu_compare(const sbckpt_machine *there, const sbckpt_machine *here, sbckpt_error *error)
{
    static const char *const ignored[] = {"model-id", NULL};
    const sbckpt_value *missing = feature_lacking(there->cpu.features, here);
    const sbckpt_value *extra = feature_lacking(here->cpu.features, there);
    if (!missing && !extra)
        return sb_values_compare(there->cpu.identity, here->cpu.identity, ignored, "the CPU",
                                 error);

    sb_error_set(error, -ENOEXEC,
                 "the CPU is %s under %s in the checkpoint, but %s under %s here, which",
                 there->cpu.model, there->accelerator, here->cpu.model, here->accelerator);
    features_tell(" lacks", missing, here, error);
    features_tell(missing ? " and adds" : " adds", extra, there, error);
    if (missing && strcmp(there->accelerator, "kvm") == 0 && strcmp(here->accelerator, "tcg") == 0)
        remedy_tell(there->cpu.model, missing, here, error);
    return -ENOEXEC;
}

/* The guest has measured its TSC against a clock that counts instructions. */
static int icount_compare(const sbckpt_machine *there, const sbckpt_machine *here,
                          sbckpt_error *error)
{
    if (there->icount_shift && !here->icount_shift)
        return sb_fail(error, -ENOEXEC,
                       "the checkpoint was taken with -icount shift=%s, which is missing here",
                       there->icount_shift);
    return 0;
}

/* What `machine` has for the property that `global` names. */
static const char *global_show(const sbckpt_machine *machine, const sbckpt_global *global,
                               const char *usual)
{
    for (const sbckpt_global *other = machine->globals; other; other = other->next)
        if (strcmp(other->driver, global->driver) == 0 &&
            strcmp(other->property, global->property) == 0)
            return other->value->text;
    return usual ? usual : SB_DEFAULT_TEXT;
}

static int globals_compare(const sbckpt_global *global, const sbckpt_machine *there,
                           const sbckpt_machine *here, sbckpt_default_fn *default_of,
                           sbckpt_error *error)
{
    for (; global; global = global->next) {
        /* Only the firmware looks at the one, and the other tunes the host. */
        if (sb_has_prefix(global->property, "bootindex") ||
            strcmp(global->property, "lost_tick_policy") == 0)
            continue;
        SB_AUTO_FREE char *usual = default_of(global->driver, global->property);
        char what[sizeof(error->message)];
        snprintf(what, sizeof(what), "-global %s.%s", global->driver, global->property);
        SB_TRY(sb_texts_compare(what, global_show(there, global, usual),
                                global_show(here, global, usual), error));
    }
    return 0;
}

static int boot_compare(const sbckpt_machine *there, const sbckpt_machine *here,
                        sbckpt_error *error)
{
    if (there->boot.has_modules && !here->boot.has_modules)
        return sb_fail(
            error, -ENOEXEC,
            "the checkpoint's guest was booted with Multiboot modules, which it does not "
            "hold; give -initrd again");
    if (there->boot.has_kernel && !here->boot.has_kernel)
        return sb_fail(error, -ENOEXEC,
                       "the checkpoint's guest was booted with -kernel, which is missing here");
    return 0;
}

static int blocks_compare(const sbckpt_memory_block *there, const sbckpt_memory_block *here,
                          sbckpt_error *error)
{
    for (; there; there = there->next) {
        const sbckpt_memory_block *same = here;
        while (same && strcmp(same->name, there->name) != 0)
            same = same->next;
        if (!same)
            return sb_fail(error, -ENOEXEC,
                           "the checkpoint has a RAM block %s, which is missing here", there->name);
    }
    return 0;
}

/* The order names a cause before its effects. */
int sbckpt_machine_compare(const sbckpt_machine *there, const sbckpt_machine *here,
                           sbckpt_default_fn *default_of, sbckpt_error *error)
{
    SB_TRY(board_compare(there, here, error));
    SB_TRY(memory_compare(there, here, error));
    SB_TRY(smp_compare(there, here, error));
    SB_TRY(cpu_compare(there, here, error));
    SB_TRY(icount_compare(there, here, error));
    SB_TRY(sb_devices_compare(there, here, error));
    if (there->tpm && here->tpm)
        SB_TRY(sb_texts_compare("the TPM's version", there->tpm, here->tpm, error));
    SB_TRY(globals_compare(there->globals, there, here, default_of, error));
    SB_TRY(globals_compare(here->globals, there, here, default_of, error));
    SB_TRY(boot_compare(there, here, error));
    return blocks_compare(there->memory.blocks, here->memory.blocks, error);
}
