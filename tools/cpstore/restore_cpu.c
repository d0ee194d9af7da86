/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* The CPUs. Every feature is spelled out, so that neither host nor accelerator adds one. */
#include "restore.h"

const char *restore_cpu_model(restore_plan *plan)
{
    const char *given = restore_user_value(plan, "-cpu", 0);
    if (given)
        return restore_text(plan, "%.*s", (int)strcspn(given, ","), given);

    const json_t *cpu = restore_get_object(plan, plan->machine, "cpu");
    const char *model = restore_get_word(plan, cpu, "model");
    /* Under KVM the two are the same, and "max" exists under TCG too. */
    return strcmp(model, "host") == 0 ? "max" : model;
}

/* No property of a CPU names anything on the host, so any word will do as a name. */
static void print_properties(restore_plan *plan, FILE *out, json_t *properties)
{
    const char *name;
    json_t *value;
    json_object_foreach(properties, name, value)
    {
        if (!restore_check_word(plan, name, "CPU property"))
            return;
        /* -cpu has no way to escape a comma, which a processor's name may hold. */
        if (json_is_string(value))
            restore_add(plan, "-global", "driver=x86_64-cpu,property=%s,value=%s", name,
                        restore_escape(plan, json_string_value(value)));
        else
            fprintf(out, ",%s=%s", name, restore_get_value(plan, properties, name));
    }
}

static void print_features(restore_plan *plan, FILE *out, json_t *features)
{
    const char *name;
    json_t *value;
    json_object_foreach(features, name, value)
    {
        if (restore_check_word(plan, name, "CPU feature"))
            fprintf(out, ",%c%s", restore_get_flag(plan, features, name) ? '+' : '-', name);
    }
}

static void add_model(restore_plan *plan)
{
    const json_t *cpu = restore_get_object(plan, plan->machine, "cpu");
    RESTORE_AUTO_FREE char *list = NULL;
    size_t length;
    FILE *out = open_memstream(&list, &length);
    if (out) {
        print_properties(plan, out, restore_get_object(plan, cpu, "identity"));
        print_properties(plan, out, restore_get_object(plan, cpu, "options"));
        print_features(plan, out, restore_get_object(plan, cpu, "features"));
    }
    if (out && fclose(out) == 0)
        restore_add(plan, "-cpu", "%s%s", restore_cpu_model(plan), list);
    else
        restore_fail(plan, -ENOMEM, "out of memory");
}

static void add_topology(restore_plan *plan)
{
    static const char *const keys[] = {"cpus",    "maxcpus", "sockets", "dies",
                                       "modules", "cores",   "threads"};
    const json_t *smp = restore_get_object(plan, plan->machine, "smp");
    const char *list = "";
    for (size_t i = 0; i < CLI_COUNT(keys); i++)
        list = restore_text(plan, "%s,%s=%" PRIu64, list, keys[i],
                            restore_get_number(plan, smp, keys[i]));
    restore_add(plan, "-smp", "%s", *list ? list + 1 : list);
}

void restore_add_cpu(restore_plan *plan)
{
    if (!restore_user_count(plan, "-cpu"))
        add_model(plan);
    if (!restore_user_count(plan, "-smp"))
        add_topology(plan);
}
