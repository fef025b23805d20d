"""Sums arrays over the ranks, round a ring of sockets. It is for CPUs, where TensorFlow's gRPC takes twice as long."""

import contextlib
import select
from typing import Any, Dict, List

import numpy as np

from hpcflow.worker.distribute import sockets
from hpcflow.worker.distribute.meeting import Message, meeting

_ALIGNMENT = 64  # TensorFlow takes such an array as it is, and copies any other.
_TOPIC = "the ring"


def _joined(messages: List[Message]) -> Message:
    return Message(_TOPIC, [one for message in messages for one in message.value])


class Ring:
    def __init__(self) -> None:
        self._rank, self._size = meeting().rank, meeting().size
        door = sockets.Door()
        mine = Message(_TOPIC, [[self._rank, door.address]])
        self._next = sockets.call(meeting().ask(mine, _joined, self._of_the_next).value)
        (self._previous,) = door.admit(1).values()
        self._next.setblocking(False)
        self._previous.setblocking(False)

    def _of_the_next(self, doors: Message) -> Dict[int, Message]:
        return {(rank - 1) % self._size: Message(_TOPIC, address) for rank, address in doors.value}

    def total(self, mine: Any) -> Any:
        """Each part is summed once and then passed round, so all ranks end with the same bits."""
        room = np.empty(mine.nbytes + _ALIGNMENT, "uint8")
        result = room[-room.ctypes.data % _ALIGNMENT :][: mine.nbytes].view(mine.dtype)

        def part(step: int) -> slice:
            index = (self._rank - step) % self._size
            return slice(index * mine.size // self._size, (index + 1) * mine.size // self._size)

        with np.errstate(all="ignore"):  # Loss scaling counts on overflows.
            for step in range(2 * (self._size - 1)):
                self._pass((result if step else mine)[part(step)], result[part(step + 1)])
                if step < self._size - 1:
                    result[part(step + 1)] += mine[part(step + 1)]
        return result

    def _pass(self, outgoing: Any, incoming: Any) -> None:
        """Both at once, since every rank sends, and a socket holds only so much."""
        to_send, to_fill = outgoing.view("uint8").data, incoming.view("uint8").data
        while len(to_send) or len(to_fill):
            waiting = select.poll()
            try:
                if len(to_send):
                    with contextlib.suppress(BlockingIOError):
                        to_send = to_send[self._next.send(to_send) :]
                if len(to_fill):
                    with contextlib.suppress(BlockingIOError):
                        count = self._previous.recv_into(to_fill)
                        if not count:
                            raise ConnectionResetError
                        to_fill = to_fill[count:]
            except OSError:
                sockets.lose((self._rank + (1 if len(to_send) else -1)) % self._size)
            if len(to_send):
                waiting.register(self._next, select.POLLOUT)
            if len(to_fill):
                waiting.register(self._previous, select.POLLIN)
            if len(to_send) or len(to_fill):
                waiting.poll()
