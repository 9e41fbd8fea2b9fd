"""The sampler, which runs beside a job on each host. It needs Python 3.7, the standard library, and no root."""
