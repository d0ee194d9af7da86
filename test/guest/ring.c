// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * One of several guests on a network. Each passes blocks to the next over TCP, and sends it
 * numbered datagrams. A cut that is not consistent has the sender go back further than the
 * receiver, so that it sends again what has arrived already.
 */
#include "workload.h"

#include <arpa/inet.h>
#include <err.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zlib.h>

enum {
    PORT = 7000,
    BLOCK_WORDS = 1024,
    LAPS_PER_REPORT = 5,
    LAP_REST_US = 40000,
    DATAGRAM_REST_US = 8000,
    DATAGRAMS_PER_REPORT = 20,
    DATAGRAMS_MAX = 1 << 24,
};

typedef struct datagram {
    char mark[8];
    uint64_t number;
} datagram;

/* Rank N is 10.0.0.N+1. */
static struct sockaddr_in address_of(uint64_t rank)
{
    return (struct sockaddr_in){AF_INET, htons(PORT), {htonl(0x0a000001 + (uint32_t)rank)}, {0}};
}

static int socket_bind(int type, uint64_t rank)
{
    struct sockaddr_in own = address_of(rank);
    int fd = socket(AF_INET, type, 0);

    if (bind(fd, (struct sockaddr *)&own, sizeof(own)) != 0) {
        err(1, "bind");
    }
    return fd;
}

static int socket_connect(uint64_t rank)
{
    struct sockaddr_in peer = address_of(rank);

    for (;; usleep(100000)) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);

        if (connect(fd, (struct sockaddr *)&peer, sizeof(peer)) == 0) {
            setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
            return fd;
        }
        close(fd);
    }
}

static _Noreturn void stream_send(int fd, uint64_t rank)
{
    struct sockaddr_in peer = address_of(rank);

    for (datagram next = {"numbered", 0}; next.number < DATAGRAMS_MAX; next.number++) {
        sendto(fd, &next, sizeof(next), 0, (struct sockaddr *)&peer, sizeof(peer));
        usleep(DATAGRAM_REST_US);
    }
    exit(0);
}

static _Noreturn void stream_receive(int fd)
{
    uint8_t *seen = memory_new(DATAGRAMS_MAX);

    setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &(int){4 << 20}, sizeof(int));
    for (uint64_t expected = 0, count = 1;; count++) {
        datagram got;

        if (recv(fd, &got, sizeof(got), 0) != sizeof(got) || got.number >= DATAGRAMS_MAX) {
            errx(1, "CORRUPT: a datagram makes no sense");
        }
        if (seen[got.number]++) {
            errx(1, "CORRUPT: datagram %" PRIu64 " arrived twice", got.number);
        }
        if (got.number > expected) {
            printf("stream: missed %" PRIu64 " to %" PRIu64 "\n", expected, got.number - 1);
        }
        if (got.number >= expected) {
            expected = got.number + 1;
        }
        if (count % DATAGRAMS_PER_REPORT == 0) {
            printf("stream: at %" PRIu64 "\n", got.number);
        }
    }
}

/* Each sum depends on the previous one here, and on the previous guest's. */
static _Noreturn void laps_run(int in, int out, uint32_t sum)
{
    uint32_t block[BLOCK_WORDS];

    for (uint64_t lap = 1;; lap++) {
        for (size_t i = 0; i < BLOCK_WORDS; i++) {
            block[i] = sum;
        }
        if (send(out, block, sizeof(block), MSG_NOSIGNAL) != sizeof(block) ||
            recv(in, block, sizeof(block), MSG_WAITALL) != sizeof(block)) {
            err(1, "CORRUPT: the connection broke in lap %" PRIu64, lap);
        }
        sum = (uint32_t)crc32(sum, (const Bytef *)block, sizeof(block)) + (uint32_t)lap;
        if (lap % LAPS_PER_REPORT == 0) {
            printf("ring: lap %" PRIu64 " sum %" PRIu32 "\n", lap, sum);
        }
        usleep(LAP_REST_US);
    }
}

void ring_run(uint64_t rank, uint64_t count)
{
    int datagrams = socket_bind(SOCK_DGRAM, rank);
    int listener = socket_bind(SOCK_STREAM, rank);

    listen(listener, 1);
    int out = socket_connect((rank + 1) % count);
    int in = accept(listener, NULL, NULL);

    if (fork() == 0) {
        stream_receive(datagrams);
    }
    if (fork() == 0) {
        stream_send(datagrams, (rank + 1) % count);
    }
    laps_run(in, out, (uint32_t)rank);
}
