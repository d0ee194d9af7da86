/* SPDX-License-Identifier: LGPL-2.1-or-later */
/* A backend in memory. Handles of one location share a store, which lasts until exit. */
#ifndef TEST_MEMORY_BACKEND_H
#define TEST_MEMORY_BACKEND_H

#include "backend/backend.h"

#define MEMORY_SCHEME "memory:"

/* Given NULL, the store is the handle's own, and goes with it. */
sb_backend *memory_backend_open(const char *location);

#endif
