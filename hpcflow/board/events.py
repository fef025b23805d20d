"""Writes curves and settings as TensorBoard's events."""

from pathlib import Path

from tensorboard.compat.proto import types_pb2
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.plugins.hparams import plugin_data_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from hpcflow.results.curves import Point
from hpcflow.results.table import as_number

_SCALARS = SummaryMetadata(plugin_data=SummaryMetadata.PluginData(plugin_name="scalars"))


def write(folder: Path, run: str, curves: dict[str, list[Point]], settings: dict[str, str | float | bool]) -> None:
    with (folder / "events.out.tfevents.0").open("wb") as file:
        writer = RecordWriter(file)
        # In older files, a step that goes back takes the later points with it.
        writer.write(Event(file_version="brain.Event:2").SerializeToString())
        if settings:
            writer.write(Event(summary=Summary(value=[_session(run, settings)])).SerializeToString())
        for tag, points in curves.items():
            for point in points:
                tensor = TensorProto(dtype=types_pb2.DT_DOUBLE, double_val=[point.y])
                value = Summary.Value(tag=text(tag), tensor=tensor, metadata=_SCALARS)
                event = Event(wall_time=point.time, step=point.x, summary=Summary(value=[value]))
                writer.write(event.SerializeToString())


def text(name: str) -> str:
    """Protobuf refuses the halves of characters that a file's name or a JSON string may hold."""
    return name.encode(errors="replace").decode()


def setting(typed: str) -> str | float:
    number = as_number(typed)
    return text(typed) if number is None else number


def _session(run: str, settings: dict[str, str | float | bool]) -> Summary.Value:
    """What the HParams tab shows."""
    data = plugin_data_pb2.HParamsPluginData(session_start_info=plugin_data_pb2.SessionStartInfo(group_name=run))
    for name, value in settings.items():
        kind = "bool_value" if isinstance(value, bool) else "string_value" if isinstance(value, str) else "number_value"
        setattr(data.session_start_info.hparams[text(name)], kind, value)
    plugin = SummaryMetadata.PluginData(plugin_name="hparams", content=data.SerializeToString())
    empty = TensorProto(dtype=types_pb2.DT_FLOAT, float_val=[0])
    return Summary.Value(tag="_hparams_/session_start_info", metadata=SummaryMetadata(plugin_data=plugin), tensor=empty)
