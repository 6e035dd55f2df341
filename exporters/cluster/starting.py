"""Connects to Ray, or starts one that talks to nobody else."""

import contextlib
import logging
import os
import signal
import socket
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any
from unittest import mock

from edgebake.errors import InputError

# Despite its name, the first keeps Ray on the loopback interface on every system.
_ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


@contextlib.contextmanager
def private_ray() -> Iterator[Any]:
    """The `ray` module. Nodes started meanwhile stay on loopback, and get no dashboard process.

    With both the dashboard and usage statistics off, Ray still starts that process, which then asks cloud metadata
    servers where it runs and reports that statistics are off.
    """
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


@contextlib.contextmanager
def connected(address: str | None, cpus: int) -> Iterator[Any]:
    """A connection that the calling program already has is used, and left open."""
    with contextlib.ExitStack() as starting:
        if address and not address.startswith(("127.", "localhost:")):
            import ray
        else:
            ray = starting.enter_context(private_ray())
        if is_ours := not ray.is_initialized():
            _init(ray, address, cpus)
    try:
        yield ray
    finally:
        if is_ours:
            ray.shutdown()


def _init(ray: Any, address: str | None, cpus: int) -> None:
    local = {"address": "local", "num_cpus": cpus, "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        if address and address != "auto":  # Ray itself would keep trying for many minutes
            where = urllib.parse.urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((where.hostname, where.port or 0), timeout=10).close()
        ray.init(**({"address": address} if address else local), logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"Cannot use Ray at {address or 'this machine'}: {' '.join(str(error).split())[:300]}. "
            "Set ray.address=HOST:PORT of a running head node, or use executor=local."
        ) from error
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)
