"""Small messages between the ranks. It needs no TensorFlow, so it works from a script's first line.

The ranks meet in rounds. Messages go up the tree to rank 0, and are merged on the way, so that no rank handles more of
them in a larger job. The answer comes down the same way.

Each message has a topic. Ranks whose topics differ have taken different ways through the script, and are stopped
with that reason, where a collective would wait for ever.
"""

import contextlib
import functools
import json
from multiprocessing.connection import Connection
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Sequence

from hpcflow.worker.distribute import sockets
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.engines import rendezvous
from hpcflow.worker.format import records
from hpcflow.worker.supervision import joining, placement, tree

END = "the script's end"
_ADDRESS = "meeting.json"


class Message(NamedTuple):
    topic: str
    value: Any = None  # It travels as JSON.
    blobs: Sequence[bytes] = ()


Merge = Callable[[List[Message]], Message]
Messages = Dict[int, Message]  # by rank
OTHERS = -1  # Among answers, the one for each rank that has none of its own.
AGAIN = Message("another round")  # the answer to a message that has to be sent again


class Meeting:
    def __init__(self) -> None:
        self.rank, self.size = placement.rank(), placement.planned_workers()
        #: At rank 0: answers messages that not every rank need send. None if there are none.
        self.attend: Callable[[Messages], Optional[Messages]] = lambda _: None
        self._parent, self._children = tree.parent(self.rank), tree.children(self.rank)
        with joining.waiting_for("hpcflow"):
            self._peers = self._connect()

    def gather(self, mine: Message, merge: Optional[Merge] = None) -> Messages:
        """The first half of a round. A message that has been merged stands for its rank and all below that."""
        messages = {self.rank: mine}
        for child in self._children:
            messages.update(self._receive(child))
        messages = dict(sorted(messages.items()))
        if merge and all(message.topic == mine.topic for message in messages.values()):
            messages = {self.rank: merge(list(messages.values()))}
        if self._parent is not None:
            self._send(self._parent, messages)
        return messages

    def scatter(self, answers: Optional[Messages] = None) -> Message:
        """The second half. Rank 0 gives the answers, and each rank returns its own."""
        answers = (answers or {}) if self._parent is None else self._receive(self._parent)
        common = {OTHERS: answers[OTHERS]} if OTHERS in answers else {}
        branches = {child: dict(common) for child in self._children}
        for rank in answers.keys() - {OTHERS, self.rank}:
            branches[tree.branch(self.rank, rank)][rank] = answers[rank]
        for child, theirs in branches.items():
            self._send(child, theirs)
        return answers[self.rank if self.rank in answers else OTHERS]

    def ask(self, mine: Message, merge: Merge, deal: Optional[Callable[[Message], Messages]] = None) -> Message:
        """Every rank calls it, and gets what `merge` makes of all the messages, or what `deal` gives it of that.

        `merge` gets a few messages at a time, the lowest rank's first. Some of those are its own results.
        """
        answer = AGAIN
        while answer.topic == AGAIN.topic:
            messages = self.gather(mine, merge)
            answer = self.scatter(None if self.rank else self.attend(messages) or _answers(messages, deal))
        return answer

    def agree(self, topic: str, value: Any = None, merge: Callable[[List[Any]], Any] = lambda all: all[0]) -> Any:
        """As `ask`, for values. Without `merge`, the result is the value of rank 0."""
        return self.ask(Message(topic, value), lambda all: Message(topic, merge([one.value for one in all]))).value

    def from_first(self, topic: str, value: Any) -> Any:
        return self.agree(topic, None if self.rank else value)

    def same_everywhere(self, topic: str, value: Any) -> bool:
        # A list of the one value that all have, which is empty if they differ.
        return bool(self.agree(topic, [value], lambda all: all[0] if all.count(all[0]) == len(all) else []))

    def _send(self, peer: int, messages: Messages) -> None:
        heads = [[rank, one.topic, one.value, len(one.blobs)] for rank, one in messages.items()]
        with contextlib.suppress(OSError):  # The next `_receive` finds out.
            self._peers[peer].send_bytes(json.dumps(heads).encode())
            for message in messages.values():
                for blob in message.blobs:
                    self._peers[peer].send_bytes(blob)

    def _receive(self, peer: int) -> Messages:
        read = self._peers[peer].recv_bytes
        try:
            heads = json.loads(read().decode())
            return {rank: Message(topic, value, [read() for _ in range(count)]) for rank, topic, value, count in heads}
        except (EOFError, OSError):
            sockets.lose(peer)
            raise

    def _connect(self) -> Dict[int, Connection]:
        folder, opened = records.output_folder(), {}
        door = sockets.Door() if self._children else None
        if door:
            records.write_json(folder / _ADDRESS, door.address)
        if self._parent is not None:
            address = rendezvous.awaited(records.worker_folder(folder.parent, self._parent) / _ADDRESS)
            opened[self._parent] = sockets.call(address)
        opened.update(door.admit(len(self._children)) if door else {})
        return {peer: Connection(one.detach()) for peer, one in opened.items()}


def _answers(messages: Messages, deal: Optional[Callable[[Message], Messages]]) -> Messages:
    for rank, message in messages.items():
        if message.topic != messages[0].topic:
            refuse(
                f"worker 0 has reached {messages[0].topic}, but worker {rank} has reached {message.topic}",
                "make every worker train and evaluate in the same order. "
                "That order must not depend on the worker's clock, host or files",
            )
    return deal(messages[0]) if deal else {OTHERS: messages[0]}


@functools.lru_cache(maxsize=None)
def meeting() -> Meeting:
    return Meeting()
