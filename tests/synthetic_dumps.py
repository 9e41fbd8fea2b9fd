"""Synthetic dumps of Flight Recorder, in the form of PyTorch's source for NCCL."""

import json
import pickle


def collective(group, number, kind="all_reduce", elements=1024, is_finished=False):
    return {
        "process_group": (str(group), "undefined"),
        "collective_seq_id": number,
        "p2p_seq_id": 0,
        "profiling_name": f"nccl:{kind}",
        "input_sizes": [[elements]],
        "state": "completed" if is_finished else "scheduled",
        "retired": is_finished,
        "is_p2p": False,
    }


def transfer(group, members, rank, kind, peer):
    """Its name counts the ranks within the group."""
    name = f"nccl:{kind} {members.index(rank)}{'->' if kind == 'send' else '<-'}{members.index(peer)}"
    return collective(group, 0) | {"profiling_name": name, "is_p2p": True}


def dump(rank, entries, groups):
    own = {str(name): {"name": str(name), "ranks": str(ranks)} for name, ranks in groups.items() if rank in ranks}
    return {"version": "2.9", "pg_config": own, "pg_status": {"0": {}}, "entries": entries}


def write_dumps(folder, entries_of_rank, groups, as_json=False):
    folder.mkdir(exist_ok=True)
    for rank, entries in entries_of_rank.items():
        content = dump(rank, entries, groups)
        (folder / f"trace_{rank}").write_bytes(json.dumps(content).encode() if as_json else pickle.dumps(content, 2))
    return folder
