"""Reads one of TensorBoard's events without TensorBoard, which a summary must not have to download."""

import struct
from typing import Any

from google.protobuf import descriptor_pb2, message_factory, text_format

# As much of TensorFlow's Event as a scalar needs.
_SCHEMA = """
name: "hpcflow_event.proto" package: "hpcflow_event"
message_type { name: "Tensor"
  field { name: "dtype" number: 1 type: TYPE_INT32 } field { name: "content" number: 4 type: TYPE_BYTES }
  field { name: "floats" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED }
  field { name: "doubles" number: 6 type: TYPE_DOUBLE label: LABEL_REPEATED }
  field { name: "ints" number: 7 type: TYPE_INT32 label: LABEL_REPEATED }
  field { name: "longs" number: 10 type: TYPE_INT64 label: LABEL_REPEATED }
  field { name: "bools" number: 11 type: TYPE_BOOL label: LABEL_REPEATED }
  field { name: "halves" number: 13 type: TYPE_INT32 label: LABEL_REPEATED } }
message_type { name: "Plugin" field { name: "plugin_name" number: 1 type: TYPE_STRING } }
message_type { name: "Metadata" field { name: "plugin_data" number: 1 type_name: "Plugin" } }
message_type { name: "Value"
  field { name: "tag" number: 1 type: TYPE_STRING } field { name: "simple_value" number: 2 type: TYPE_FLOAT }
  field { name: "tensor" number: 8 type_name: "Tensor" } field { name: "metadata" number: 9 type_name: "Metadata" } }
message_type { name: "Summary" field { name: "value" number: 1 type_name: "Value" label: LABEL_REPEATED } }
message_type { name: "Event"
  field { name: "wall_time" number: 1 type: TYPE_DOUBLE } field { name: "step" number: 2 type: TYPE_INT64 }
  field { name: "summary" number: 5 type_name: "Summary" } }
"""
_FILE = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
Event = message_factory.GetMessages([_FILE])["hpcflow_event.Event"]

# TensorFlow's numbers for its types, with struct's letters for them.
_LETTERS = {1: "f", 2: "d", 3: "i", 4: "B", 5: "h", 6: "b", 9: "q", 10: "?", 17: "H", 19: "e", 22: "I", 23: "Q"}
_BFLOAT16 = 14


def first_number(tensor: Any) -> float | None:
    """None if the tensor is empty, or is not of real numbers."""
    for listed in tensor.floats, tensor.doubles, tensor.ints, tensor.longs, tensor.bools:
        if listed:
            return float(listed[0])
    content = struct.pack("<H", tensor.halves[0] & 0xFFFF) if tensor.halves else tensor.content
    try:
        if tensor.dtype == _BFLOAT16:  # the upper half of a float32
            return float(struct.unpack("<f", b"\0\0" + content[:2])[0])
        return float(struct.unpack_from(f"<{_LETTERS[tensor.dtype]}", content)[0])
    except (KeyError, struct.error):
        return None
