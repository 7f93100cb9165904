"""Joining the other processes of a run. Nothing else in jaxinc listens on a socket."""

import os
import re
import socket
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
from jax.experimental import multihost_utils
from jax.extend.backend import register_backend_factory

from jaxinc.errors import UserError

PATIENCE_SECONDS = 30  # for a process that has gone silent


class ProcessInfo(NamedTuple):
    """Where a process stands among those of a run."""

    coordinator: str | None = None  # HOST:PORT of process 0
    processes: int | None = None
    process_id: int | None = None


def read_launcher(environment: Mapping[str, str]) -> ProcessInfo:
    """Return what Slurm or a TPU pod says in `environment` about this process.

    Slurm's step variables exist under `srun`, and not in a batch script.
    """
    if int(environment.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        first = re.sub(r"\[(\d+)[^]]*]", r"\1", environment["SLURM_STEP_NODELIST"]).split(",")[0]
        port = (
            61440
            + (16 * int(environment["SLURM_JOB_ID"]) + int(environment["SLURM_STEP_ID"])) % 4096
        )
        counts = environment["SLURM_STEP_NUM_TASKS"], environment["SLURM_PROCID"]
        return ProcessInfo(f"{first}:{port}", *map(int, counts))
    if len(names := environment.get("TPU_WORKER_HOSTNAMES", "").split(",")) > 1:
        return ProcessInfo(f"{names[0]}:8476", len(names), int(environment["TPU_WORKER_ID"]))
    return ProcessInfo()


def resolve(asked: ProcessInfo, environment: Mapping[str, str]) -> ProcessInfo | None:
    """Complete the options `asked` from the launcher. Return None for a process that is alone."""
    pairs = zip(asked, read_launcher(environment), strict=True)
    merged: list[Any] = [found if given is None else given for given, found in pairs]
    if (place := ProcessInfo(*merged)).processes == 1 or place == ProcessInfo():
        return None
    if place.coordinator is None or place.processes is None or place.process_id is None:
        raise UserError("--coordinator, --processes and --process-id go together: pass all three")
    if not 0 <= place.process_id < place.processes:
        raise UserError(f"--process-id {place.process_id} is not under --processes, counted from 0")
    return place


def join(
    coordinator: str | None = None, processes: int | None = None, process_id: int | None = None
) -> None:
    """Connect to the other processes, if there are any. Call it before JAX computes anything.

    Args:
        coordinator: HOST:PORT at which process 0 listens.
        processes: How many share the work.
        process_id: This one's number, from 0. Under Slurm or on a TPU pod, all three are optional.
    """
    place = resolve(ProcessInfo(coordinator, processes, process_id), os.environ)
    if place is None or jax.distributed.is_initialized():
        return
    own = _own_address(str(place.coordinator), listen=place.process_id == 0)
    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    jax.distributed.initialize(
        *place,
        cluster_detection_method="deactivate",
        coordinator_bind_address=place.coordinator,
        heartbeat_timeout_seconds=PATIENCE_SECONDS,
        shutdown_timeout_seconds=PATIENCE_SECONDS,
    )
    _keep_cpu_collectives_on(own)
    # The first collective has a short deadline, so it comes before any slow reading.
    multihost_utils.sync_global_devices("joined")


def _own_address(coordinator: str, listen: bool) -> str:
    """The address of the interface that leads to the coordinator. This sends nothing."""
    host, _, port = coordinator.rpartition(":")
    try:
        if not 0 < int(port) < 65536:
            raise ValueError("no such port")
        family, *_, address = socket.getaddrinfo(host.strip("[]"), int(port))[0]
        if listen:  # JAX would abort where it cannot
            socket.create_server(address, family=family).close()
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(address)
            return probe.getsockname()[0]
    except (OSError, ValueError) as error:
        raise UserError(
            f"--coordinator {coordinator} ({error}): give process 0's HOST and a free :PORT"
        ) from error


def _keep_cpu_collectives_on(address: str) -> None:
    """Gloo would listen wherever the host's name points, and JAX has no public option for it."""
    from jax._src import distributed, xla_bridge
    from jaxlib import _jax

    def client() -> Any:
        peers: Any = distributed.global_state.client
        return xla_bridge.make_cpu_client(_jax.make_gloo_tcp_collectives(peers, hostname=address))

    register_backend_factory("cpu", client, priority=0, fail_quietly=False)
