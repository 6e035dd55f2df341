"""Connects to Ray, or starts one that talks to nobody else."""

import contextlib
import logging
import signal
import socket
import threading
import urllib.parse
from collections.abc import Iterator
from typing import Any

from ...patches.shims.ray_dashboard import ON_LOOPBACK, private_ray
from ...records.errors import InputError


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
    local = {"address": "local", "num_cpus": cpus, "include_dashboard": False, **ON_LOOPBACK}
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
