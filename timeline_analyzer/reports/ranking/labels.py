"""Short labels for configurations, which show what differs among them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..rendering.pictures import label

_LIBRARY = re.compile(r"^(?:HOROVOD|NCCL(?:_IB|_NET)?|UCX|btl_(?:tcp|openib)|coll_tuned(?:_allreduce)?)_")


def distinct_labels(names: Sequence[str], limit: int) -> list[str]:
    """Until they fit, it drops the words that all share, then the libraries' prefixes, and then the settings' names.

    So `HOROVOD_CYCLE_TIME=1 NCCL_ALGO=Ring` can become `CYCLE_TIME=1 ALGO=Ring`, and then `1 Ring`.
    """
    words = [name.split() for name in names]
    with_settings = [set(own) for own in words if any("=" in word for word in own)]
    shared = set.intersection(*with_settings) if len(with_settings) > 1 else set()
    differing = [[word for word in own if word not in shared] or own for own in words]
    plain = [[_LIBRARY.sub("", word) if "=" in word else word for word in own] for own in differing]
    values = [[word.partition("=")[2] or word for word in own] for own in differing]
    forms = [list(map(" ".join, form)) for form in (words, differing, plain, values)]
    distinct = [form for form in forms if len(set(form)) == len(set(names))] or forms[:1]
    chosen = next((form for form in distinct if max(map(len, form), default=0) <= limit), distinct[-1])
    return [label(text, limit) for text in chosen]
