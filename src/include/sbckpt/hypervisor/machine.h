/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * What a guest can see of its machine: enough to build the same machine again, and to tell whether
 * two are the same. A checkpoint stores it as JSON, whose members sbckpt-machine(7) explains.
 *
 * The library fills these structs, and they never change, so any thread may read them. All that
 * one points to lasts until sbckpt_machine_free(). Lists are linked by `next`, in the stored order.
 * A text is never NULL unless it is marked as optional.
 *
 * Every member has the right type, but the contents are whatever a writer to the store chose: a
 * text may hold any byte but NUL, and an id may name nothing. Include <sbckpt.h>, not this file.
 */
#ifndef SBCKPT_HYPERVISOR_MACHINE_H
#define SBCKPT_HYPERVISOR_MACHINE_H

#include <sbckpt/base.h>

#define SBCKPT_MACHINE_VOLUME "machine"
#define SBCKPT_MACHINE_VERSION 1

typedef enum sbckpt_value_type {
    SBCKPT_VALUE_FLAG,
    SBCKPT_VALUE_NUMBER,
    SBCKPT_VALUE_TEXT,
} sbckpt_value_type;

/* A property, or an item of a list. No list has the same name twice. */
typedef struct sbckpt_value {
    const struct sbckpt_value *next;
    const char *name; /* NULL for an item */
    sbckpt_value_type type;
    uint64_t number;  /* of a number, or 1 for a flag that is on */
    const char *text; /* for every type, as QEMU's options spell it: "on", "-1" */
} sbckpt_value;

typedef struct sbckpt_memory_backend {
    const struct sbckpt_memory_backend *next;
    const char *id;
    uint64_t size_bytes;
    bool uses_canonical_path; /* its RAM block is called /objects/ID */
} sbckpt_memory_backend;

typedef struct sbckpt_memory_block {
    const struct sbckpt_memory_block *next;
    const char *name;
} sbckpt_memory_block;

typedef struct sbckpt_numa_node {
    const struct sbckpt_numa_node *next;
    uint64_t size_bytes;
    const char *backend;                  /* optional */
    const sbckpt_value *cpus, *distances; /* numbers */
} sbckpt_numa_node;

typedef struct sbckpt_device {
    const struct sbckpt_device *next;
    const char *driver;
    const char *id, *bus;            /* optional */
    const char *place;               /* where the guest finds it; optional */
    const sbckpt_value *sector_size; /* of a scsi-cd; optional */
    const sbckpt_value *properties;
    const sbckpt_value *backends; /* ids, named by the property that takes each */
} sbckpt_device;

/* What -global set on one of the board's own devices. */
typedef struct sbckpt_global {
    const struct sbckpt_global *next;
    const char *driver, *property;
    const sbckpt_value *value;
} sbckpt_global;

/* With neither a volume nor a size, a drive is empty. */
typedef struct sbckpt_drive {
    const struct sbckpt_drive *next;
    const char *id;
    bool is_read_only;
    const sbckpt_value *flash; /* the bank that it backs; optional */

    const char *volume; /* optional: the checkpoint may not hold it */
    bool discards, skips_free;
    bool has_window; /* false if the description does not say what part the device sees */
    const sbckpt_value *window_offset, *window_size; /* optional */

    const sbckpt_value *size;   /* of a drive of another driver; optional */
    const char *digest, *stamp; /* optional */
} sbckpt_drive;

typedef struct sbckpt_machine {
    const char *type;
    const sbckpt_value *properties;
    const char *uuid; /* optional */
    const char *accelerator;
    const char *kernel_irqchip; /* optional */
    struct {
        uint64_t cpus, max_cpus, sockets, dies, modules, cores, threads;
    } smp;
    struct {
        const char *model;
        const sbckpt_value *identity, *options;
        const sbckpt_value *features; /* flags */
    } cpu;
    struct {
        uint64_t size_bytes, max_size_bytes, slots;
        const char *backend; /* the id of main RAM; optional */
        const sbckpt_memory_backend *backends;
        const sbckpt_memory_block *blocks;
        const sbckpt_numa_node *nodes;
    } memory;
    const char *rtc_base, *rtc_clock;        /* optional */
    const char *icount_shift, *icount_sleep; /* optional */
    struct {
        bool has_kernel, has_modules, reboots;
        const char *append, *order; /* optional */
    } boot;
    bool has_tables;            /* false if the description does not say which there are */
    const sbckpt_value *tables; /* the names of their volumes */
    bool has_tpm_log;           /* whether fw_cfg lists that file */
    uint64_t user_networks;
    const sbckpt_device *devices;
    const sbckpt_global *globals;
    const sbckpt_drive *drives;
    const char *tpm; /* its version; optional */
} sbckpt_machine;

/*
 * -EPROTO if `json` is malformed. The message then says which member is, and the caller adds whose
 * description it was.
 */
SBCKPT_API int sbckpt_machine_parse(const char *json, size_t length, sbckpt_machine **machine,
                                    sbckpt_error *error);

/* The same for a checkpoint's. `program` names the caller in the refusal of another version. */
SBCKPT_API int sbckpt_machine_load(const sbckpt_snapshot *checkpoint, const char *program,
                                   sbckpt_machine **machine, sbckpt_error *error);
SBCKPT_API void sbckpt_machine_free(sbckpt_machine *machine);

/* NULL if `values` has none of that name. */
SBCKPT_API const sbckpt_value *sbckpt_value_find(const sbckpt_value *values, const char *name);

/* Returns what a property is without -global, as text for free(); or NULL if that is not known. */
typedef char *sbckpt_default_fn(const char *driver, const char *property);

/*
 * Fails with -ENOEXEC, naming the first difference, unless a checkpoint of the machine `there` can
 * be loaded into the machine `here`. Media are compared by digest only where both have one.
 */
SBCKPT_API int sbckpt_machine_compare(const sbckpt_machine *there, const sbckpt_machine *here,
                                      sbckpt_default_fn *default_of, sbckpt_error *error);

#endif
