/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * -object sbckpt holds a producer's options as QOM properties, and owns the
 * producer from its completion until it is unparented.  The producer reads the
 * same options, so all but the tunable ones are fixed while it exists.  This
 * runs in the main thread with the BQL held.
 */
#include "qemu/osdep.h"
#include "qapi/error.h"
#include "qapi/qapi-visit-sbckpt-objects.h"
#include "qemu/units.h"
#include "qom/object_interfaces.h"
#include "sbckpt/capture/producer.h"

#define TYPE_SBCKPT "sbckpt"
OBJECT_DECLARE_SIMPLE_TYPE(SbckptObject, SBCKPT)

#define MEMORY_BYTES_DEFAULT (512 * MiB)

struct SbckptObject {
    Object parent;
    SbckptProperties *options;
    SbckptProducer *producer;
};

typedef enum FieldType {
    FIELD_STRING,
    FIELD_BOOL,
    FIELD_UINT64,
    FIELD_SIZE,
    FIELD_CODEC,
    FIELD_ON_EXIT,
} FieldType;

static const char *const field_type_names[] = {
    "string", "bool", "uint64", "size", "SbckptCodec", "SbckptOnExit",
};

/* A property that is a member of SbckptProperties, and no more than that. */
typedef struct Field {
    const char *name;
    FieldType type;
    size_t offset;
    const char *help;
    bool is_tunable;        /* qom-set may change it */
} Field;

#define MEMBER(name) offsetof(SbckptProperties, name)

static const Field fields[] = {
    { "series", FIELD_STRING, MEMBER(series),
      "Series that the checkpoints go to" },
    { "store", FIELD_STRING, MEMBER(store),
      "rados:POOL[/NAMESPACE] or dir:PATH" },
    { "user", FIELD_STRING, MEMBER(user), "Ceph client id" },
    { "conf", FIELD_STRING, MEMBER(conf), "Ceph configuration file" },
    { "key-secret", FIELD_STRING, MEMBER(key_secret),
      "Secret with the Ceph key" },
    { "append", FIELD_BOOL, MEMBER(append), "Add to a series that exists" },
    { "keep-last", FIELD_UINT64, MEMBER(keep_last),
      "Remove all but so many of the newest snapshots" },
    { "keep-within", FIELD_STRING, MEMBER(keep_within),
      "Remove snapshots that are so much older than the newest" },
    { "memory", FIELD_SIZE, MEMBER(memory),
      "Bound on the memory that capturing takes" },
    { "codec", FIELD_CODEC, MEMBER(codec), "lz4 or zstd" },
    { "on-exit", FIELD_ON_EXIT, MEMBER(on_exit),
      "save takes a last checkpoint at quit and at signals; off does not",
      .is_tunable = true },
    { "vmgenid", FIELD_BOOL, MEMBER(vmgenid),
      "Give the machine a generation id, by which copies reseed" },
    { "media-max", FIELD_SIZE, MEMBER(media_max),
      "Leave out read-only media that are larger; a restore then needs them" },
    { "events", FIELD_BOOL, MEMBER(events),
      "Send STOP and RESUME for the pause of each checkpoint",
      .is_tunable = true },
    { "x-reference-dir", FIELD_STRING, MEMBER(x_reference_dir), "For tests",
      .is_tunable = true },
    { "x-reference", FIELD_STRING, MEMBER(x_reference), "For tests",
      .is_tunable = true },
    { }
};

/* A string that was not given reads as an empty one. */
static void string_visit(Visitor *v, const char *name, char **member,
                         Error **errp)
{
    char *text = *member ?: (char *)"";

    if (visit_type_str(v, name, &text, errp) && visit_is_input(v)) {
        g_free(*member);
        *member = text;
    }
}

/* Gets or sets the property, according to the kind of @v. */
static void field_visit(Object *obj, Visitor *v, const char *name, void *opaque,
                        Error **errp)
{
    const Field *field = opaque;
    void *member = (char *)SBCKPT(obj)->options + field->offset;

    if (visit_is_input(v) && SBCKPT(obj)->producer && !field->is_tunable) {
        error_setg(errp, "'%s' is fixed once the producer exists; delete the "
                   "object and add it again, with append=on", name);
        return;
    }
    switch (field->type) {
    case FIELD_STRING:
        string_visit(v, name, member, errp);
        break;
    case FIELD_BOOL:
        visit_type_bool(v, name, member, errp);
        break;
    case FIELD_UINT64:
        visit_type_uint64(v, name, member, errp);
        break;
    case FIELD_SIZE:
        visit_type_size(v, name, member, errp);
        break;
    case FIELD_CODEC:
        visit_type_SbckptCodec(v, name, member, errp);
        break;
    case FIELD_ON_EXIT:
        visit_type_SbckptOnExit(v, name, member, errp);
        break;
    }
}

static char *get_interval(Object *obj, Error **errp)
{
    return g_strdup(SBCKPT(obj)->options->interval ?: "0");
}

static void set_interval(Object *obj, const char *text, Error **errp)
{
    SbckptObject *self = SBCKPT(obj);
    sbckpt_error error;
    uint64_t interval_ns;

    if (sbckpt_duration_parse(text, &interval_ns, &error) < 0) {
        error_setg(errp, "interval: %s", error.message);
        return;
    }
    g_free(self->options->interval);
    self->options->interval = g_strdup(text);
    if (self->producer && self->producer->handle) {
        sbckpt_producer_set_interval(self->producer->handle, interval_ns);
    }
}

static void producer_complete(UserCreatable *uc, Error **errp)
{
    SbckptObject *self = SBCKPT(uc);
    sbckpt_error error;

    if (sbckpt_series_name_check(self->options->series ?: "", &error) < 0) {
        sbqemu_error_give(&error, errp);
    } else if (sbqemu_whole_admits_producer(errp)) {
        self->producer = sbqemu_producer_new(self->options, errp);
    }
}

static void producer_unparent(Object *obj)
{
    sbqemu_producer_free(g_steal_pointer(&SBCKPT(obj)->producer));
}

static void producer_init(Object *obj)
{
    SBCKPT(obj)->options = g_new0(SbckptProperties, 1);
    SBCKPT(obj)->options->memory = MEMORY_BYTES_DEFAULT;
    SBCKPT(obj)->options->vmgenid = true;
    SBCKPT(obj)->options->media_max = UINT64_MAX;
    SBCKPT(obj)->options->events = true;
}

static void producer_finalize(Object *obj)
{
    qapi_free_SbckptProperties(SBCKPT(obj)->options);
}

static void producer_class_init(ObjectClass *oc, void *data)
{
    USER_CREATABLE_CLASS(oc)->complete = producer_complete;
    oc->unparent = producer_unparent;

    for (const Field *field = fields; field->name; field++) {
        object_class_property_add(oc, field->name,
                                  field_type_names[field->type], field_visit,
                                  field_visit, NULL, (void *)field);
        object_class_property_set_description(oc, field->name, field->help);
    }
    object_class_property_add_str(oc, "interval", get_interval, set_interval);
    object_class_property_set_description(oc, "interval",
        "Time between checkpoints, such as 2s; 0 for on request only");
}

static const TypeInfo producer_types[] = {
    {
        .name = TYPE_SBCKPT,
        .parent = TYPE_OBJECT,
        .instance_size = sizeof(SbckptObject),
        .instance_init = producer_init,
        .instance_finalize = producer_finalize,
        .class_init = producer_class_init,
        .interfaces = (InterfaceInfo[]) { { TYPE_USER_CREATABLE }, { } },
    },
};

DEFINE_TYPES(producer_types)
