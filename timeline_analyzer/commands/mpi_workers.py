"""`analyze --mpi`: rank 0 makes the report, and the other ranks read traces for it."""

from __future__ import annotations

from collections.abc import Callable

from ..core.errors import InputError


def on_mpi_workers(command: Callable[[], int]) -> int:
    """Every rank calls this. Only rank 0 runs the command."""
    try:
        from mpi4py import MPI
        from mpi4py.futures import MPICommExecutor
    except (ImportError, RuntimeError) as error:
        raise InputError(f"--mpi needs mpi4py and an MPI library on every host: pip install mpi4py ({error})") from None
    from ..readers.pool import reading_on

    if MPI.COMM_WORLD.size < 2:
        raise InputError("--mpi needs two ranks or more: mpirun -np 16 hvd-timeline analyze --mpi TRACES")
    with MPICommExecutor(MPI.COMM_WORLD) as executor:
        if executor is None:
            return 0
        with reading_on(executor):
            return command()
