"""Keeps a Ray that we start on loopback, and without a dashboard process.

With both the dashboard and usage statistics off, Ray still starts that process, which then asks cloud metadata servers
where it runs and reports that statistics are off. Delete it when include_dashboard=False starts no such process.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any
from unittest import mock

from .probe import source_of

LIBRARY = "ray"
ON_LOOPBACK = {"_node_ip_address": "127.0.0.1"}  # for ray.init
# Despite its name, the first keeps Ray on the loopback interface on every system.
_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def fits() -> bool:
    has_switch = "ENABLE_RAY_CLUSTER = " in source_of(LIBRARY, "_private/ray_constants.py")
    return has_switch and "self.start_api_server(" in source_of(LIBRARY, "_private/node.py")


@contextlib.contextmanager
def private_ray() -> Iterator[Any]:
    """The `ray` module. It holds for the nodes that are started meanwhile."""
    before = {name: os.environ.get(name) for name in _ENVIRONMENT}
    os.environ.update(_ENVIRONMENT)
    try:
        import ray._private.node

        with (
            mock.patch.object(ray._private.node.Node, "start_api_server", lambda *_, **__: None),
            mock.patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),
        ):
            yield ray
    finally:  # only ours: Ray keeps settings of its own there, such as how it authenticates
        for name, value in before.items():
            del os.environ[name]
            os.environ.update({} if value is None else {name: value})
