"""PyTorch profiler traces, which its library Kineto writes, to a Recording."""
