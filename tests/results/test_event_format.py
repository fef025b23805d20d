"""hpcflow reads a scalar as TensorBoard does."""

import numpy as np
import pytest
from tensorboard.compat.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2
from tensorboard.util.tensor_util import make_tensor_proto

from hpcflow.results.event_format import Event, first_number


def read(tensor):
    written = event_pb2.Event(summary=summary_pb2.Summary(value=[{"tag": "loss", "tensor": tensor}]))
    return first_number(Event.FromString(written.SerializeToString()).summary.value[0].tensor)


@pytest.mark.parametrize("kind", ["float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"])
def test_a_scalar_of_any_type_keeps_its_value(kind):
    value = np.array(200 if kind == "uint8" else -2.5).astype(kind)
    listed = make_tensor_proto(value)
    packed = tensor_pb2.TensorProto(dtype=listed.dtype, tensor_content=value.tobytes())
    assert read(listed) == read(packed) == float(value)


def test_bfloat16_is_read_and_text_or_nothing_is_ignored():
    assert read(tensor_pb2.TensorProto(dtype=types_pb2.DT_BFLOAT16, half_val=[0x3FC0])) == 1.5
    assert read(make_tensor_proto("1.5")) is None
    assert read(tensor_pb2.TensorProto(dtype=types_pb2.DT_FLOAT)) is None
