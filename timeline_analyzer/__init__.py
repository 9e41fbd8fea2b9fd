"""Find out why a Horovod job gets slower on a second host."""

__version__ = "1.0.0"
