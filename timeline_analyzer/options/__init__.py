"""The catalogue of MCA, NCCL and Horovod options, and the checks on their values."""
