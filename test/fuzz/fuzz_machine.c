/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Each input is a checkpoint's description of its machine, from which QEMU's command and a domain
 * are drawn up, and which is compared with other machines. A stand-in for the library serves it as
 * every volume of the checkpoint.
 */
#include "fuzz.h"
#include "machine/libvirt/domain.h"
#include "support/machine_sample.h"

static sb_bytes input;

const sbckpt_info *sbckpt_snapshot_get_info(const sbckpt_snapshot *snapshot)
{
    (void)snapshot;
    static const sbckpt_info info = {"vm@1", "vm", 1, SBCKPT_CHECKPOINT};
    return &info;
}

int sbckpt_snapshot_find_volume(const sbckpt_snapshot *snapshot, const char *name,
                                const sbckpt_volume **volume, sbckpt_error *error)
{
    (void)snapshot, (void)name, (void)error;
    *volume = (const sbckpt_volume *)&input;
    return 0;
}

const char *sbckpt_volume_name(const sbckpt_volume *volume)
{
    (void)volume;
    return "machine";
}

uint64_t sbckpt_volume_size(const sbckpt_volume *volume)
{
    (void)volume;
    return input.length;
}

int sbckpt_volume_read(const sbckpt_volume *volume, uint64_t offset, void *buffer, size_t length,
                       sbckpt_error *error)
{
    (void)volume, (void)error;
    assert(offset + length <= input.length);
    if (length > 0)
        memcpy(buffer, input.data + offset, length);
    return 0;
}

static char *default_of(const char *driver, const char *property)
{
    return *driver == 'i' ? strdup(property) : NULL;
}

static void compare_try(const sbckpt_machine *machine)
{
    static sbckpt_machine *sample;
    sbckpt_error error;
    if (!sample) {
        SB_AUTO_FREE char *text = machine_sample_with("", "");
        fuzz_must(sbckpt_machine_parse(text, strlen(text), &sample, &error), &error);
    }
    fuzz_must(sbckpt_machine_compare(machine, machine, default_of, &error), &error);
    sbckpt_machine_compare(machine, sample, default_of, &error);
    sbckpt_machine_compare(sample, machine, default_of, &error);
}

static sbckpt_error description_try(sb_bytes description)
{
    sb_command command;
    input = description;
    sb_command_open(&command, NULL, 0, NULL);
    command.dry_run = true;
    sb_command_add_machine(&command);
    if (command.machine)
        compare_try(command.machine);
    sb_command_close(&command);
    return command.error;
}

/* Text that had escaped would leave a bracket or a quote unpaired, or bring in an element. */
static void domain_try(void)
{
    sb_domain domain = {.name = "vm", .folder = "/vm", .emulator = "/qemu", .location = "dir:/a"};
    sb_command_open(&domain.command, NULL, 0, NULL);
    sb_domain_add_machine(&domain);
    bool is_in_tag = false, is_quoted = false;
    for (const char *next = sb_domain_write(&domain); *next && !domain.command.error.code; next++) {
        if (*next == '<' || *next == '>') {
            assert(is_in_tag == (*next == '>') && !is_quoted);
            is_in_tag = !is_in_tag;
        }
        is_quoted ^= *next == '\'';
        assert(*next != '"' && (is_in_tag || !is_quoted));
    }
    sb_domain_close(&domain);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t length)
{
    description_try((sb_bytes){data, length});
    domain_try();
    return 0;
}

void fuzz_make_seeds(void)
{
    SB_AUTO_FREE char *text = machine_sample_with("", "");
    sb_bytes sample = {(const uint8_t *)text, strlen(text)};
    sbckpt_error error = description_try(sample);
    fuzz_must(error.code, &error);
    fuzz_seed(sample);
}
