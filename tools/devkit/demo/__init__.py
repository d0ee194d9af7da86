# SPDX-License-Identifier: LGPL-2.1-or-later
"""tools/demo: the product's main job, from an empty store to checked results."""
