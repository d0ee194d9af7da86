/* SPDX-License-Identifier: GPL-2.0-or-later */
/*
 * Carries the files of -fw_cfg, and the tables of -smbios and -acpitable, from
 * one machine to the next.  They are bytes for the guest, and name nothing on
 * the host.  QEMU refers to restored ones for good, so they are never freed.
 */
#include "qemu/osdep.h"
#include "hw/acpi/acpi.h"
#include "hw/acpi/aml-build.h"
#include "hw/nvram/fw_cfg.h"
#include "qapi/error.h"
#include "qemu/bswap.h"
#include "qemu/config-file.h"
#include "qemu/cutils.h"
#include "qemu/option.h"
#include "sbckpt/accessors.h"
#include "sbckpt/machine/tables.h"
#include "system/runstate.h"

#define FW_CFG_PREFIX "file/fw_cfg/"
#define SMBIOS_PREFIX "etc/smbios/"
#define ACPI_VOLUME "file/acpitable"
#define ACPI_HEADER_BYTES 36

typedef struct Table {
    char *volume;
    GBytes *contents;
} Table;

static void table_free(void *opaque)
{
    Table *table = opaque;

    g_free(table->volume);
    g_bytes_unref(table->contents);
    g_free(table);
}

/* Takes over @contents. */
static void table_append(GPtrArray *tables, const char *prefix,
                         const char *name, GBytes *contents)
{
    Table *table = g_new(Table, 1);

    *table = (Table) { g_strconcat(prefix, name, NULL), contents };
    g_ptr_array_add(tables, table);
}

static const Table *table_find(GPtrArray *tables, const char *volume)
{
    for (unsigned i = 0; i < tables->len; i++) {
        if (g_str_equal(((Table *)tables->pdata[i])->volume, volume)) {
            return tables->pdata[i];
        }
    }
    return NULL;
}

static void append_file(GPtrArray *tables, const char *name)
{
    size_t length = 0;
    const void *data = fw_cfg_get_file(fw_cfg_find(), name, &length);

    table_append(tables, FW_CFG_PREFIX, name, g_bytes_new_static(data, length));
}

static int append_option(void *tables, QemuOpts *opts, Error **errp)
{
    append_file(tables, qemu_opt_get(opts, "name"));
    return 0;
}

/* This machine's: the command line's, and later also the restored ones. */
static GPtrArray *our_tables(void)
{
    static GPtrArray *tables;

    if (tables) {
        return tables;
    }
    tables = g_ptr_array_new();
    qemu_opts_foreach(qemu_find_opts("fw_cfg"), append_option, tables, NULL);
    if (!QTAILQ_EMPTY(&qemu_find_opts("smbios")->head)) {
        append_file(tables, SMBIOS_PREFIX "smbios-anchor");
        append_file(tables, SMBIOS_PREFIX "smbios-tables");
    }
    if (acpi_tables) {
        table_append(tables, ACPI_VOLUME, "",
                     g_bytes_new_static(acpi_tables, acpi_tables_len));
    }
    return tables;
}

void sbqemu_tables_add(sbckpt_parts *parts)
{
    for (unsigned i = 0; i < our_tables()->len; i++) {
        const Table *table = our_tables()->pdata[i];

        sbckpt_parts_add_constant(parts, table->volume,
                                  g_bytes_get_data(table->contents, NULL),
                                  g_bytes_get_size(table->contents));
    }
}

QList *sbqemu_tables_list(void)
{
    QList *names = qlist_new();

    for (unsigned i = 0; i < our_tables()->len; i++) {
        qlist_append_str(names, ((Table *)our_tables()->pdata[i])->volume);
    }
    return names;
}

bool sbqemu_tables_have_tpm_log(void)
{
    size_t length = SIZE_MAX;

    if (fw_cfg_find()) {
        fw_cfg_get_file(fw_cfg_find(), ACPI_BUILD_TPMLOG_FILE, &length);
    }
    return length != SIZE_MAX;
}

static bool machine_is_new(void)
{
    return runstate_check(RUN_STATE_INMIGRATE) ||
           runstate_check(RUN_STATE_PRELAUNCH);
}

/* Guests know files by their place, so even an empty one must not appear. */
static bool tpm_log_check(const sbckpt_machine *theirs, Error **errp)
{
    if (theirs->has_tpm_log != sbqemu_tables_have_tpm_log() &&
        (theirs->has_tpm_log || theirs->tpm || !machine_is_new())) {
        error_setg(errp, "only one of the two began in a QEMU with TPM "
                   "support, so their fw_cfg files differ");
        return false;
    }
    return true;
}

static bool table_load(sbckpt_snapshot *checkpoint, const char *name,
                       GPtrArray *tables, Error **errp)
{
    const sbckpt_volume *volume;
    g_autofree void *data = NULL;
    sbckpt_error error;
    uint64_t size;

    if (sbckpt_snapshot_find_volume(checkpoint, name, &volume, &error) < 0) {
        error_setg(errp, "%s", error.message);
        return false;
    }
    size = sbckpt_volume_size(volume);
    data = size < INT32_MAX ? g_try_malloc(size + 1) : NULL;
    if (!data || sbckpt_volume_read(volume, 0, data, size, &error) < 0) {
        error_setg(errp, "%s", data ? error.message : "a table is too large");
        return false;
    }
    table_append(tables, name, "",
                 g_bytes_new_take(g_steal_pointer(&data), size));
    return true;
}

/* QEMU trusts them to be a count, and then each table after its length. */
static bool acpi_tables_are_sound(GBytes *contents)
{
    size_t size, at = sizeof(uint16_t);
    const uint8_t *data = g_bytes_get_data(contents, &size);

    do {
        if (at + sizeof(uint16_t) > size ||
            lduw_le_p(data + at) < ACPI_HEADER_BYTES) {
            return false;
        }
        at += sizeof(uint16_t) + lduw_le_p(data + at);
    } while (at < size);
    return at == size;
}

/* A stored file may take the place of none of QEMU's own but SMBIOS's. */
static bool table_fits(const Table *table, unsigned *free_slots)
{
    const char *name;
    size_t length;

    if (!strstart(table->volume, FW_CFG_PREFIX, &name)) {
        return g_str_equal(table->volume, ACPI_VOLUME) &&
               acpi_tables_are_sound(table->contents);
    }
    if (fw_cfg_get_file(fw_cfg_find(), name, &length)) {
        return g_str_has_prefix(name, SMBIOS_PREFIX);
    }
    return strlen(name) < FW_CFG_MAX_FILE_PATH && (*free_slots)-- > 0;
}

static char *show_table(const Table *table)
{
    const char *name;

    if (!strstart(table->volume, FW_CFG_PREFIX, &name)) {
        return g_strdup("-acpitable");
    }
    return g_str_has_prefix(name, SMBIOS_PREFIX) ? g_strdup("-smbios") :
           g_strdup_printf("-fw_cfg name=%s", name);
}

static bool tables_check(GPtrArray *stored, Error **errp)
{
    FWCfgState *fw_cfg = fw_cfg_find();
    unsigned free_slots = !fw_cfg ? 0 :
        fw_cfg->file_slots - be32_to_cpu(fw_cfg->files->count);

    for (unsigned i = 0; i < our_tables()->len; i++) {
        const Table *ours = our_tables()->pdata[i];
        const Table *theirs = table_find(stored, ours->volume);

        if (!theirs || !g_bytes_equal(theirs->contents, ours->contents)) {
            g_autofree char *option = show_table(ours);

            error_setg(errp, "%s gives the guest what it did not have in the "
                       "checkpoint; leave it out", option);
            return false;
        }
    }
    for (unsigned i = 0; i < stored->len; i++) {
        const Table *theirs = stored->pdata[i];

        if (!table_find(our_tables(), theirs->volume) &&
            (!fw_cfg || !machine_is_new() ||
             !table_fits(theirs, &free_slots))) {
            error_setg(errp, "the checkpoint's %s does not fit here",
                       theirs->volume);
            return false;
        }
    }
    return true;
}

static void table_install(const Table *table)
{
    size_t size;
    void *data = (void *)g_bytes_get_data(table->contents, &size);
    const char *name;

    if (strstart(table->volume, FW_CFG_PREFIX, &name)) {
        fw_cfg_modify_file(fw_cfg_find(), name, data, size);
    } else {
        acpi_tables = data;
        acpi_tables_len = size;
    }
    table_append(our_tables(), table->volume, "", g_bytes_ref(table->contents));
}

bool sbqemu_tables_restore(sbckpt_snapshot *checkpoint,
                           const sbckpt_machine *theirs, Error **errp)
{
    g_autoptr(GPtrArray) stored = g_ptr_array_new_with_free_func(table_free);
    const sbckpt_value *name;

    for (name = theirs->tables; name; name = name->next) {
        if (!table_find(stored, name->text) &&
            !table_load(checkpoint, name->text, stored, errp)) {
            return false;
        }
    }
    /* Without a list, it is not known what the guest was given. */
    if (!tpm_log_check(theirs, errp) ||
        (theirs->has_tables && !tables_check(stored, errp))) {
        return false;
    }
    if (!theirs->has_tpm_log && sbqemu_tables_have_tpm_log()) {
        fw_cfg_remove_file(fw_cfg_find(), ACPI_BUILD_TPMLOG_FILE);
    }
    for (unsigned i = 0; i < stored->len; i++) {
        const Table *table = stored->pdata[i];

        if (!table_find(our_tables(), table->volume)) {
            table_install(table);
        }
    }
    return true;
}
