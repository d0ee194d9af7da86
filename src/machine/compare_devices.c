/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * Pairs each device of a checkpoint's machine with an equal one here, in whatever order they were
 * added, and explains the first that is left over.
 */
#include "machine/compare.h"
#include "util/array.h"

#define PHRASE_BYTES 512

/* A device, and the drive that it has. */
typedef struct unit {
    const sbckpt_device *device;
    const sbckpt_drive *drive; /* never NULL */
} unit;

static const char *place_of(const sbckpt_device *device)
{
    return device->place ? device->place : "";
}

static unit unit_of(const sbckpt_machine *machine, const sbckpt_device *device)
{
    static const sbckpt_drive none;
    const sbckpt_value *id = sbckpt_value_find(device->backends, "drive");
    for (const sbckpt_drive *drive = machine->drives; id && drive; drive = drive->next)
        if (strcmp(drive->id, id->text) == 0)
            return (unit){device, drive};
    return (unit){device, &none};
}

static const char *device_show(const sbckpt_device *device, char text[PHRASE_BYTES])
{
    const sbckpt_value *drive = sbckpt_value_find(device->backends, "drive");
    snprintf(text, PHRASE_BYTES, "device %s%s%s%s%s", device->driver,
             *place_of(device) ? " at " : "", place_of(device), drive ? " with drive " : "",
             drive ? drive->text : "");
    return text;
}

/* Two media of other drivers go by their contents, even if a checkpoint holds them. */
static bool goes_by_id(const sbckpt_drive *drive, const sbckpt_drive *other)
{
    return drive->volume && !(drive->is_read_only && drive->size && other->size);
}

static const char *drive_show(const sbckpt_drive *drive, const sbckpt_drive *other,
                              char text[PHRASE_BYTES])
{
    if (goes_by_id(drive, other))
        snprintf(text, PHRASE_BYTES, "the %sdrive %s", drive->is_read_only ? "read-only " : "",
                 drive->id);
    else if (drive->size)
        snprintf(text, PHRASE_BYTES, "a %s drive of %s bytes",
                 drive->is_read_only ? "read-only" : "writable", drive->size->text);
    else
        return "no medium";
    return text;
}

/* As it is stored. */
static const char *window_show(const sbckpt_drive *drive, char text[PHRASE_BYTES])
{
    const sbckpt_value *offset = drive->window_offset, *size = drive->window_size;
    snprintf(text, PHRASE_BYTES, "{%s%s%s%s%s}", offset ? "\"offset\": " : "",
             offset ? offset->text : "", offset && size ? ", " : "", size ? "\"size\": " : "",
             size ? size->text : "");
    return drive->has_window ? text : SB_DEFAULT_TEXT;
}

static int known_compare(const sbckpt_value *there, const sbckpt_value *here, const char *name,
                         sbckpt_error *error)
{
    const sbckpt_value *known = sbckpt_value_find(there, name);
    return known ? sb_value_compare(known, sbckpt_value_find(here, name), error) : 0;
}

/* Each of these counts only if the checkpoint's description has it. */
static int extras_compare(unit there, unit here, sbckpt_error *error)
{
    char texts[2][PHRASE_BYTES];
    if (there.drive->has_window && goes_by_id(there.drive, here.drive))
        SB_TRY(sb_texts_compare("window", window_show(there.drive, texts[0]),
                                window_show(here.drive, texts[1]), error));
    SB_TRY(
        known_compare(there.device->sector_size, here.device->sector_size, "sector-size", error));
    /* A memory back end's id is the name by which its block is loaded. */
    SB_TRY(known_compare(there.device->backends, here.device->backends, "memdev", error));
    return known_compare(there.device->properties, here.device->properties, "label-size", error);
}

static int units_compare(unit there, unit here, sbckpt_error *error)
{
    /*
     * These follow from ids or from the medium, or are part of the device's saved state, or only
     * the firmware looks at them. extras_compare() sees to label-size.
     */
    // clang-format off
    static const char *const ignored[] = {
        "bios-chs-trans", "block-size", "bootindex", "cyls", "device_id", "discard_granularity",
        "drive-type", "heads", "label-size", "mac", "masterbus", "multifunction", "opt_io_size",
        "romfile", "secs", "uuid", NULL,
    };
    // clang-format on
    char name[PHRASE_BYTES], texts[2][PHRASE_BYTES];
    snprintf(name, sizeof(name), "device %s at %s", here.device->driver, place_of(here.device));
    const char *theirs = drive_show(there.drive, here.drive, texts[0]),
               *ours = drive_show(here.drive, there.drive, texts[1]);
    if (strcmp(theirs, ours) != 0)
        return sb_fail(error, -ENOEXEC, "%s has %s in the checkpoint, but %s here", name, theirs,
                       ours);
    SB_TRY(
        sb_values_compare(there.device->properties, here.device->properties, ignored, name, error));
    if (there.drive->digest && here.drive->digest &&
        strcmp(there.drive->digest, here.drive->digest) != 0)
        return sb_fail(error, -ENOEXEC,
                       "read-only drive %s has other contents than it had in the checkpoint",
                       here.drive->id);
    int result = extras_compare(there, here, error);
    if (result != 0)
        sb_error_prefix(error, "%s", name);
    return result;
}

/* How many of driver and place two devices have in common. */
static int likeness(const sbckpt_device *a, const sbckpt_device *b)
{
    return (strcmp(a->driver, b->driver) == 0) + (strcmp(place_of(a), place_of(b)) == 0);
}

#define COUNTERPART 2

/* A vmgenid does not count, since it is added if the checkpoint needs one. */
static bool device_counts(const sbckpt_device *device)
{
    return strcmp(device->driver, "vmgenid") != 0;
}

/* The devices here that have no pair yet, in their order. */
typedef SB_ARRAY(unit) unpaired;

static bool unpaired_take(unpaired *rest, const sbckpt_machine *there, const sbckpt_device *device)
{
    for (size_t i = 0; i < rest->count; i++) {
        unit *ours = &rest->items[i];
        if (likeness(device, ours->device) == COUNTERPART &&
            units_compare(unit_of(there, device), *ours, NULL) == 0) {
            memmove(ours, ours + 1, (--rest->count - i) * sizeof(*ours));
            return true;
        }
    }
    return false;
}

/* Holds a device that has no equal against the one here that is most like it. */
static int unpaired_explain(const unpaired *rest, unit theirs, sbckpt_error *error)
{
    char texts[2][PHRASE_BYTES];
    const char *name = device_show(theirs.device, texts[0]);
    for (size_t i = 0; i < rest->count; i++)
        if (likeness(theirs.device, rest->items[i].device) == COUNTERPART)
            return units_compare(theirs, rest->items[i], error);
    for (size_t i = 0; i < rest->count; i++)
        if (likeness(theirs.device, rest->items[i].device) > 0)
            return sb_fail(error, -ENOEXEC, "the checkpoint has %s, but here is %s", name,
                           device_show(rest->items[i].device, texts[1]));
    return sb_fail(error, -ENOEXEC, "the checkpoint has %s, which is missing here", name);
}

int sb_devices_compare(const sbckpt_machine *there, const sbckpt_machine *here, sbckpt_error *error)
{
    SB_AUTO_ARRAY unpaired rest = {0};
    for (const sbckpt_device *device = here->devices; device; device = device->next)
        if (device_counts(device))
            SB_TRY(SB_APPEND(error, &rest, unit_of(here, device)));

    const sbckpt_device *first_left = NULL;
    for (const sbckpt_device *device = there->devices; device; device = device->next)
        if (device_counts(device) && !unpaired_take(&rest, there, device) && !first_left)
            first_left = device;
    if (first_left)
        return unpaired_explain(&rest, unit_of(there, first_left), error);
    char text[PHRASE_BYTES];
    if (rest.count > 0)
        return sb_fail(error, -ENOEXEC, "%s is here, but not in the checkpoint",
                       device_show(rest.items[0].device, text));
    return 0;
}
