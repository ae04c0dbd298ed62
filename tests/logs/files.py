"""Write the files of a run's folder."""

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter


def write_events(path, steps, scalars, store=lambda value: {"simple_value": value}):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = RecordWriter(file)
        writer.write(Event(wall_time=1.7e9, file_version="brain.Event:2").SerializeToString())
        for step in steps:
            for tag, function in scalars.items():
                event = Event(wall_time=1.7e9, step=step)
                event.summary.value.add(tag=tag, **store(function(step)))
                writer.write(event.SerializeToString())
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
