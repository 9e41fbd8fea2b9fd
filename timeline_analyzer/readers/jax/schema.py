"""The fields that we read of XLA's xplane.proto, hlo.proto and xla_data.proto.

A field of the kind "bytes" may hold a message. It is then parsed only when it is needed, and alone.
"""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, message_factory

# A star marks a repeated field.
_MESSAGES = {
    "Space": {"planes": (1, "*Plane"), "hostnames": (4, "*string")},
    "Plane": {
        "name": (2, "string"),
        "lines": (3, "*bytes"),
        "event_kinds": (4, "*KindEntry"),
        "stat_names": (5, "*KindEntry"),
        "stats": (6, "*Stat"),
    },
    "KindEntry": {"key": (1, "int64"), "value": (2, "Kind")},
    "Kind": {"name": (2, "bytes"), "stats": (5, "*Stat")},
    "Line": {"name": (2, "string"), "begin_ns": (3, "int64"), "events": (4, "*Event")},
    "Event": {"kind": (1, "int64"), "offset_ps": (2, "int64"), "duration_ps": (3, "int64"), "stats": (4, "*Stat")},
    "Stat": {
        "name": (1, "int64"),
        "unsigned": (3, "uint64"),
        "signed": (4, "int64"),
        "text": (5, "bytes"),
        "data": (6, "bytes"),
        "reference": (7, "uint64"),
    },
    "Hlo": {"module": (1, "Module")},
    "Module": {"computations": (3, "*Computation"), "assignment": (15, "Assignment")},
    "Assignment": {"partitions": (3, "*Numbers")},
    "Computation": {"instructions": (2, "*Instruction"), "id": (5, "int64")},
    "Instruction": {
        "name": (1, "string"),
        "opcode": (2, "string"),
        "shape": (3, "Shape"),
        "metadata": (7, "Metadata"),
        "channel": (26, "int64"),
        "calls": (38, "*int64"),
        "old_groups": (49, "*Numbers"),
        "pairs": (52, "*Pair"),
        "uses_global_ids": (71, "bool"),
        "listed_groups": (87, "ListedGroups"),
        "iota_groups": (92, "IotaGroups"),
        "mesh_groups": (93, "MeshGroups"),
    },
    "Shape": {"element_type": (2, "int64"), "dimensions": (3, "*int64"), "parts": (4, "*Shape")},
    "Metadata": {"op_name": (2, "bytes")},
    "Numbers": {"numbers": (1, "*int64")},
    "Pair": {"source": (1, "int64"), "target": (2, "int64")},
    "ListedGroups": {"groups": (1, "*Numbers"), "iota_groups": (2, "IotaGroups")},
    "IotaGroups": {"count": (1, "int64"), "size": (2, "int64"), "shape": (3, "*int64"), "order": (4, "*int64")},
    "MeshGroups": {"mesh": (1, "Mesh"), "axes": (2, "*AxisPart")},
    "Mesh": {"axes": (1, "*Axis"), "numbers": (2, "*int64"), "iota": (3, "Iota")},
    "Axis": {"size": (2, "int64")},
    "Iota": {"shape": (1, "*int64"), "order": (2, "*int64")},
    "AxisPart": {"axis": (1, "int64"), "part": (2, "Part")},
    "Part": {"before": (1, "int64"), "size": (2, "int64")},
}
_PACKAGE = "hvd_timeline"


def _classes() -> dict[str, Any]:
    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{_PACKAGE}.proto", package=_PACKAGE)
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for field_name, (number, written) in fields.items():
            kind = written.lstrip("*")
            label = kinds.LABEL_OPTIONAL if kind == written else kinds.LABEL_REPEATED
            field = message.field.add(name=field_name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    return dict(message_factory.GetMessages([file]))


_CLASSES = _classes()


def parse(message: str, data: bytes) -> Any:
    return _CLASSES[f"{_PACKAGE}.{message}"].FromString(data)
