// SPDX-License-Identifier: LGPL-2.1-or-later
/*
 * stencil STEPS REST_MS: an MPI job whose result depends on every message. Ranks trade rows in a
 * ring, and sum them up.
 */
// NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Testall().
#include <inttypes.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ROW_WORDS = 1024,
    POLL_US = 10000,
    STEPS_PER_REPORT = 2
};

static uint64_t row[ROW_WORDS], halo[ROW_WORDS];

/* MPI_Wait() spins, which starves the other guests of a small host. */
static void requests_await(int count, MPI_Request *requests)
{
    MPI_Status statuses[2];

    for (int done = 0; MPI_Testall(count, requests, &done, statuses) == MPI_SUCCESS && !done;) {
        usleep(POLL_US);
    }
}

static uint64_t step_take(int rank, int size, uint64_t total)
{
    MPI_Request requests[2];
    uint64_t sum = 0;

    MPI_Irecv(halo, ROW_WORDS, MPI_UINT64_T, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
              &requests[0]);
    MPI_Isend(row, ROW_WORDS, MPI_UINT64_T, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[1]);
    requests_await(2, requests);
    for (size_t i = 0; i < ROW_WORDS; i++) {
        row[i] = (row[i] ^ halo[i] >> 7) * UINT64_C(0x9e3779b97f4a7c15) + total + i + rank;
        sum += row[i];
    }
    MPI_Iallreduce(&sum, &total, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD, &requests[0]);
    requests_await(1, requests);
    return total;
}

int main(int argc, char **argv)
{
    int rank, size;
    uint64_t total = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    setlinebuf(stdout);
    for (long step = 1, steps = strtol(argv[1], NULL, 10); step <= steps; step++) {
        total = step_take(rank, size, total);
        if (rank == 0 && step % STEPS_PER_REPORT == 0) {
            printf("mpi: step %ld\n", step);
        }
        usleep(strtol(argv[2], NULL, 10) * 1000);
    }
    /* Over TCP, MPI_Finalize() of Debian 12's MPICH hangs, also with no guests involved. */
    if (rank != 0) {
        return pause();
    }
    printf("mpi: %d ranks, result %016" PRIx64 "\n", size, total);
    sleep(1); /* for the launcher to pass that on */
    return MPI_Abort(MPI_COMM_WORLD, 0);
}
// NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker)
