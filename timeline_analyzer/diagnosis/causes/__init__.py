"""Why RDMA was not used, and the cure."""
