# SPDX-License-Identifier: LGPL-2.1-or-later
"""The parts of ceph-conf/local-cluster. They use the standard library alone."""


class ClusterError(Exception):
    """A failure whose message is all that the user needs."""
