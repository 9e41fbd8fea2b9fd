"""The profiles that `jax.profiler` writes, to a Recording. It needs no JAX."""
