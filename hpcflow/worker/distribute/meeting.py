"""Small messages between the ranks, through rank 0. It needs no TensorFlow, so it works from a script's first line.

Each message has a topic. Ranks whose topics differ have taken different ways through the script, and are stopped
with that reason, where a collective would wait for ever.
"""

import contextlib
import functools
import json
from multiprocessing.connection import Connection
from typing import Any, Callable, Dict, List, NamedTuple, Sequence

from hpcflow.worker.distribute import sockets
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.engines import rendezvous
from hpcflow.worker.format import records
from hpcflow.worker.supervision import joining, placement

END = "the script's end"
_ADDRESS = "meeting.json"


class Message(NamedTuple):
    topic: str
    value: Any = None  # It travels as JSON.
    blobs: Sequence[bytes] = ()


class Meeting:
    def __init__(self) -> None:
        self.rank, self.size = placement.rank(), placement.planned_workers()
        #: At rank 0: answers some of the waiting messages that not every rank need send. False if there are none.
        self.attend: Callable[[Dict[int, Message]], bool] = lambda _: False
        self._waiting: Dict[int, Message] = {}
        with joining.waiting_for("hpcflow"):
            self._peers = _connect(self.rank, self.size)

    def send(self, rank: int, message: Message) -> None:
        self._waiting.pop(rank, None)
        with contextlib.suppress(OSError):  # The next `receive` finds out.
            self._peers[rank].send_bytes(json.dumps([message.topic, message.value, len(message.blobs)]).encode())
            for blob in message.blobs:
                self._peers[rank].send_bytes(blob)

    def receive(self, rank: int) -> Message:
        try:
            topic, value, count = json.loads(self._peers[rank].recv_bytes().decode())
            return Message(topic, value, [self._peers[rank].recv_bytes() for _ in range(count)])
        except (EOFError, OSError):
            sockets.lose(rank)
            raise

    def wait_for_others(self) -> Dict[int, Message]:
        """At rank 0. A message stays until it is answered."""
        for rank in self._peers:
            if rank not in self._waiting:
                self._waiting[rank] = self.receive(rank)
        return dict(sorted(self._waiting.items()))

    def ask(self, mine: Message, decide: Callable[[List[Message]], List[Message]]) -> Message:
        """Every rank calls it. Rank 0 decides on an answer for each, from the messages of all."""
        if self.rank:
            self.send(0, mine)
            return self.receive(0)
        while self.attend(self.wait_for_others()):
            pass
        messages = [mine, *self.wait_for_others().values()]
        for rank, message in enumerate(messages):
            if message.topic != mine.topic:
                refuse(
                    f"worker 0 has reached {mine.topic}, but worker {rank} has reached {message.topic}",
                    "every worker must train and evaluate in the same order, whatever its clock, host or files are",
                )
        answers = decide(messages)
        for rank in self._peers:
            self.send(rank, answers[rank])
        return answers[0]

    def agree(self, topic: str, value: Any = None, decide: Callable[[List[Any]], Any] = list) -> Any:
        """What `decide` makes of all the ranks' values."""
        return self.ask(
            Message(topic, value), lambda all: [Message(topic, decide([m.value for m in all]))] * len(all)
        ).value

    def same_everywhere(self, topic: str, value: Any) -> bool:
        return bool(self.agree(topic, value, lambda values: all(other == values[0] for other in values)))


def _connect(rank: int, size: int) -> Dict[int, Any]:
    path = records.worker_folder(records.output_folder().parent, 0) / _ADDRESS
    if rank:
        return {0: Connection(sockets.call(rendezvous.awaited(path)).detach())}
    door = sockets.Door()
    records.write_json(path, door.address)
    return {other: Connection(opened.detach()) for other, opened in door.admit(size - 1).items()}


@functools.lru_cache(maxsize=None)
def meeting() -> Meeting:
    return Meeting()
