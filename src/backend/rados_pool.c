/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* Opening and creating pools. Nothing here changes a pool that it did not just create. */
#include "backend/rados.h"

#include <stdarg.h>
#include <stdio.h>

/* Names go into the monitors' JSON as they are. */
int sb_rados_pool_name_check(const char *name, size_t length, sbckpt_error *error)
{
    bool is_sound = length > 0 && length < SB_RADOS_NAME_BYTES;
    for (size_t i = 0; i < length; i++)
        is_sound = is_sound && (unsigned char)name[i] >= ' ' && !strchr("\"'\\/", name[i]);
    if (!is_sound)
        return sb_fail(error, -EINVAL, "\"%.*s\" cannot name a pool, as in rados:POOL[/NAMESPACE]",
                       (int)length, name);
    return 0;
}

static int fail_monitors(const sb_rados *rados, int result, const char *detail, sbckpt_error *error)
{
    if (result == -ETIMEDOUT)
        return sb_fail(error, result, "the Ceph monitors did not answer within %g s",
                       sb_seconds(rados->timeout_ns));
    if (result == -EACCES)
        return sb_fail(error, -EPERM, "the monitor caps of %s do not allow it", rados->client);
    return sb_fail(error, -EIO, "%s", *detail ? detail : strerrordesc_np(-result));
}

typedef struct pool_lookup {
    sb_rados_call call;
    char pool[SB_RADOS_NAME_BYTES];
    int64_t id;
} pool_lookup;

static int pool_lookup_run(sb_rados_call *call)
{
    pool_lookup *lookup = (pool_lookup *)call;
    lookup->id = rados_pool_lookup(call->rados->cluster, lookup->pool);
    return lookup->id < 0 ? (int)lookup->id : 0;
}

static int pool_find(sb_rados *rados, const char *pool, int64_t *id, sbckpt_error *error)
{
    SB_AUTO_CALL pool_lookup *lookup = calloc(1, sizeof(*lookup));
    if (!lookup)
        return sb_fail_memory(error);
    lookup->call.run = pool_lookup_run;
    snprintf(lookup->pool, sizeof(lookup->pool), "%s", pool);
    int result = sb_rados_call_run(rados, &lookup->call);
    if (result == -ENOENT)
        return sb_fail(error, -ENODEV, "there is no store at %s: Ceph has no pool %s",
                       rados->base.location, pool);
    if (result != 0) {
        result = fail_monitors(rados, result, "", error);
        sb_error_prefix(error, "cannot reach %s", rados->base.location);
        return result;
    }
    *id = lookup->id;
    return 0;
}

int sb_rados_pool_open(sb_rados *rados, sb_area area, const char *pool, sbckpt_error *error)
{
    int64_t id;
    int result = pool_find(rados, pool, &id, error);
    if (result == -ENODEV && area == SB_AREA_CATALOG)
        sb_error_suffix(error, "; \"cpstore init\" creates both");
    SB_TRY(result);
    rados_ioctx_t io;
    if (rados_ioctx_create2(rados->cluster, id, &io) != 0)
        return sb_fail(error, -ENODEV, "the pool %s of %s was deleted", pool, rados->base.location);
    rados_ioctx_set_namespace(io, rados->nspace);
    rados_set_pool_full_try(io); /* for watches, which take no flags */
    if (area == SB_AREA_CATALOG)
        rados->io[SB_AREA_CATALOG] = io;
    else if (rados->io[SB_AREA_DATA] != rados->io[SB_AREA_CATALOG])
        rados_ioctx_destroy(rados->io[SB_AREA_DATA]);
    rados->io[SB_AREA_DATA] = io;
    memmove(rados->pools[SB_AREA_DATA], pool, strlen(pool) + 1);
    return 0;
}

/* The start of what the monitors say. */
typedef struct answer {
    char output[512], remark[512];
} answer;

typedef struct command {
    sb_rados_call call;
    char json[1024];
    answer answer;
} command;

static int command_run(sb_rados_call *call)
{
    command *c = (command *)call;
    char *output = NULL, *remark = NULL;
    size_t output_length = 0, remark_length = 0;
    int result = rados_mon_command(call->rados->cluster, &(const char *){c->json}, 1, "", 0,
                                   &output, &output_length, &remark, &remark_length);
    if (output)
        memcpy(c->answer.output, output, sb_min(output_length, sizeof(c->answer.output) - 1));
    if (remark)
        memcpy(c->answer.remark, remark, sb_min(remark_length, sizeof(c->answer.remark) - 1));
    rados_buffer_free(output);
    rados_buffer_free(remark);
    return result;
}

/* `format` is JSON with ' in place of ". `reply` may be NULL. */
__attribute__((format(printf, 4, 5))) static int
monitors_ask(sb_rados *rados, answer *reply, sbckpt_error *error, const char *format, ...)
{
    SB_AUTO_CALL command *c = calloc(1, sizeof(*c));
    if (!c)
        return sb_fail_memory(error);
    c->call.run = command_run;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(c->json, sizeof(c->json), format, arguments);
    va_end(arguments);
    for (char *quote = c->json; (quote = strchr(quote, '\''));)
        *quote = '"';
    int result = sb_rados_call_run(rados, &c->call);
    if (result != 0)
        return fail_monitors(rados, result, result == -ETIMEDOUT ? "" : c->answer.remark, error);
    if (reply)
        *reply = c->answer;
    return 0;
}

static bool number_find(const answer *reply, const char *key, unsigned *value)
{
    char member[64];
    snprintf(member, sizeof(member), "\"%s\":", key);
    const char *found = strstr(reply->output, member);
    *value = found ? (unsigned)strtoul(found + strlen(member), NULL, 10) : 0;
    return found != NULL;
}

int sb_rados_pool_get(sb_rados *rados, sb_area area, const char *setting, unsigned *value,
                      sbckpt_error *error)
{
    answer reply;
    SB_TRY(monitors_ask(rados, &reply, error,
                        "{'prefix':'osd pool get','pool':'%s','var':'%s','format':'json'}",
                        rados->pools[area], setting));
    if (!number_find(&reply, setting, value))
        return sb_fail(error, -EIO, "the pool %s has no %s", rados->pools[area], setting);
    return 0;
}

typedef struct pool_plan {
    const char *name;
    unsigned size;        /* copies, or K + M */
    unsigned min_size;    /* 0: Ceph's default */
    unsigned data_chunks; /* 0: replicated */
} pool_plan;

/* Such a pool would be made, and then never answer. */
static int osds_check(sb_rados *rados, const pool_plan *plan, sbckpt_error *error)
{
    answer reply;
    unsigned osds;
    SB_TRY(monitors_ask(rados, &reply, error, "{'prefix':'osd stat','format':'json'}"));
    if (number_find(&reply, "num_in_osds", &osds) && osds < plan->size)
        return sb_fail(error, -ERANGE, "it needs %u OSDs, and the cluster has %u", plan->size,
                       osds);
    return 0;
}

static int pool_add(sb_rados *rados, const pool_plan *plan, answer *reply, sbckpt_error *error)
{
    if (!plan->data_chunks)
        return monitors_ask(rados, reply, error,
                            "{'prefix':'osd pool create','pool':'%s','pool_type':'replicated',"
                            "'size':%u%s}",
                            plan->name, plan->size,
                            plan->size == 1 ? ",'yes_i_really_mean_it':true" : "");
    /* The profile takes its plugin and failure domain from the cluster's default. */
    unsigned k = plan->data_chunks, m = plan->size - k;
    SB_TRY(monitors_ask(rados, NULL, error,
                        "{'prefix':'osd erasure-code-profile set','name':'sbckpt-%u-%u',"
                        "'profile':['k=%u','m=%u']}",
                        k, m, k, m));
    return monitors_ask(rados, reply, error,
                        "{'prefix':'osd pool create','pool':'%s','pool_type':'erasure',"
                        "'erasure_code_profile':'sbckpt-%u-%u'}",
                        plan->name, k, m);
}

static int pool_create(sb_rados *rados, const pool_plan *plan, sbckpt_error *error)
{
    answer reply;
    SB_TRY(osds_check(rados, plan, error));
    SB_TRY(pool_add(rados, plan, &reply, error));
    if (strstr(reply.remark, "already exists")) /* another was quicker */
        return 0;
    rados->base.created_pool = true;
    if (plan->min_size)
        SB_TRY(monitors_ask(rados, NULL, error,
                            "{'prefix':'osd pool set','pool':'%s','var':'min_size','val':'%u'}",
                            plan->name, plan->min_size));
    return monitors_ask(rados, NULL, error,
                        "{'prefix':'osd pool application enable','pool':'%s','app':'sbckpt'}",
                        plan->name);
}

static int pool_ensure(sb_rados *rados, const pool_plan *plan, sbckpt_error *error)
{
    int64_t id;
    int result = pool_find(rados, plan->name, &id, error);
    if (result != -ENODEV)
        return result;
    result = pool_create(rados, plan, error);
    if (result != 0)
        sb_error_prefix(error, "cannot create the pool %s", plan->name);
    if (result == -EPERM)
        sb_error_suffix(error, "; ask the cluster's administrator for the pool");
    return result;
}

/*
 * Ceph stops a pool, for reading too, below its min_size. With erasure coding
 * both pools are set to go on after M losses. The data pool is the likelier to
 * be refused, so it is made first.
 */
int sb_rados_pools_create(sb_rados *rados, const sbckpt_layout *layout, sbckpt_error *error)
{
    unsigned k = layout->data_chunks, m = k ? layout->coding_chunks : 0;
    unsigned copies = (unsigned)sb_max(layout->replicas, m + 1);
    pool_plan catalog = {rados->pools[SB_AREA_CATALOG], copies, k ? copies - m : 0};
    pool_plan data = {layout->data_pool, k ? k + m : copies, k, k};
    if (data.name)
        SB_TRY(pool_ensure(rados, &data, error));
    return pool_ensure(rados, &catalog, error);
}
