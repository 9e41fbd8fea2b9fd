"""The launchers of MPI and Horovod jobs."""
