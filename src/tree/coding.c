/* SPDX-License-Identifier: LGPL-2.1-or-later */
/*
 * The stored form of a node. Neighbouring pages were mostly written together,
 * so they lie in few packs and in rising slots. A node is coded as runs: each
 * names its pack by its number in order of first use, and gives its slot only
 * if that does not follow the last one in the same pack.
 */
#include "tree/node.h"

enum {
    HAS_JUMP = 1,   /* the slot's distance from the expected one follows */
    HAS_LENGTH = 2, /* the run's length, less 2, follows */
    PACK_SHIFT = 2, /* 0 is a hole */
};

/* What has been named so far. A pack's slot is the one expected next. */
typedef struct history {
    sb_ref packs[SB_FANOUT];
    uint64_t sessions[SB_FANOUT];
    uint32_t sequences[SB_FANOUT]; /* the last of each session */
    size_t pack_count, session_count;
} history;

static size_t run_length(const sb_node *node, size_t first)
{
    sb_ref start = node->refs[first];
    size_t length = 1;
    while (first + length < SB_FANOUT && sb_ref_same_pack(node->refs[first + length], start) &&
           (sb_ref_is_hole(start) || node->refs[first + length].slot == start.slot + length))
        length++;
    return length;
}

static void pack_put(history *seen, sb_ref ref, sb_buffer *out)
{
    size_t session = 0;
    while (session < seen->session_count && seen->sessions[session] != ref.session)
        session++;
    sb_buffer_put_varint(out, session);
    if (session == seen->session_count) {
        sb_buffer_put_fixed(out, ref.session, 8);
        seen->sessions[seen->session_count++] = ref.session;
        seen->sequences[session] = 0;
    }
    sb_buffer_put_varint(out, sb_zigzag((uint64_t)ref.sequence - seen->sequences[session]));
    seen->sequences[session] = ref.sequence;
    seen->pack_count++;
}

static void run_put(history *seen, sb_ref ref, size_t length, sb_buffer *out)
{
    uint64_t code = length > 1 ? HAS_LENGTH : 0;
    if (sb_ref_is_hole(ref)) {
        sb_buffer_put_varint(out, code);
    } else {
        size_t pack = 0;
        while (pack < seen->pack_count && !sb_ref_same_pack(seen->packs[pack], ref))
            pack++;
        uint64_t jump = (uint64_t)ref.slot - (pack < seen->pack_count ? seen->packs[pack].slot : 0);
        sb_buffer_put_varint(out, code | (jump ? HAS_JUMP : 0) | (pack + 1) << PACK_SHIFT);
        if (pack == seen->pack_count)
            pack_put(seen, ref, out);
        if (jump)
            sb_buffer_put_varint(out, sb_zigzag(jump));
        seen->packs[pack] = sb_ref_at(ref, ref.slot + (uint32_t)length);
    }
    if (length > 1)
        sb_buffer_put_varint(out, length - 2);
}

void sb_node_encode(const sb_node *node, sb_buffer *out)
{
    history seen;
    seen.pack_count = seen.session_count = 0;
    sb_buffer_put_fixed(out, SB_NODE_FORMAT, 1);
    sb_buffer_put_fixed(out, node->level, 1);
    for (size_t first = 0, length; first < SB_FANOUT; first += length) {
        length = run_length(node, first);
        run_put(&seen, node->refs[first], length, out);
    }
}

/* Every run covers a reference, so neither table can pass SB_FANOUT entries. */
static bool pack_take(history *seen, sb_cursor *cursor)
{
    uint64_t session = sb_cursor_varint(cursor);
    if (session > seen->session_count)
        return false;
    if (session == seen->session_count) {
        seen->sessions[seen->session_count++] = sb_cursor_fixed(cursor, 8);
        seen->sequences[session] = 0;
    }
    uint64_t sequence = seen->sequences[session] + sb_unzigzag(sb_cursor_varint(cursor));
    seen->sequences[session] = (uint32_t)sequence;
    seen->packs[seen->pack_count++] = (sb_ref){seen->sessions[session], (uint32_t)sequence, 0};
    return seen->sessions[session] != 0 && sequence <= UINT32_MAX;
}

/* Returns the run's length, or 0 if it is malformed. */
static size_t run_take(history *seen, sb_cursor *cursor, sb_ref *refs, size_t room)
{
    uint64_t code = sb_cursor_varint(cursor), pack = code >> PACK_SHIFT;
    if (pack > seen->pack_count + 1 || (pack > seen->pack_count && !pack_take(seen, cursor)))
        return 0;
    uint64_t jump = code & HAS_JUMP ? sb_unzigzag(sb_cursor_varint(cursor)) : 0;
    uint64_t length = code & HAS_LENGTH ? sb_min(sb_cursor_varint(cursor), SB_FANOUT) + 2 : 1;
    if (cursor->failed || length > room)
        return 0;
    if (pack == 0) {
        memset(refs, 0, length * sizeof(*refs));
        return length;
    }

    sb_ref *last = &seen->packs[pack - 1];
    uint64_t slot = last->slot + jump;
    if (slot > SB_SLOTS_MAX - length)
        return 0;
    for (size_t i = 0; i < length; i++)
        refs[i] = sb_ref_at(*last, (uint32_t)(slot + i));
    last->slot = (uint32_t)(slot + length);
    return length;
}

int sb_node_parse(sb_bytes stored, sb_node *node)
{
    sb_cursor cursor = sb_cursor_over(stored);
    if (sb_cursor_fixed(&cursor, 1) != SB_NODE_FORMAT)
        return cursor.failed ? -EBADMSG : -ENOTSUP;
    node->level = (unsigned)sb_cursor_fixed(&cursor, 1);

    history seen;
    seen.pack_count = seen.session_count = 0;
    for (size_t first = 0, length; first < SB_FANOUT; first += length) {
        length = run_take(&seen, &cursor, node->refs + first, SB_FANOUT - first);
        if (length == 0)
            return -EBADMSG;
    }
    return sb_cursor_done(&cursor) ? 0 : -EBADMSG;
}
