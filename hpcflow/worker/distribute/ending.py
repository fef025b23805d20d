"""A script that has ended without sharing out a single batch has not been distributed."""

from hpcflow.worker import distribute
from hpcflow.worker.distribute.refusal import refuse
from hpcflow.worker.format import records
from hpcflow.worker.format.conventions import ALONE


def check() -> None:
    if not distribute.active() or records.training_facts().get(records.DISTRIBUTED):
        return
    from hpcflow.worker.distribute.meeting import END, meeting

    if meeting.cache_info().currsize:  # A notebook's kernel has met the others already.
        meeting().agree(END)
    refuse("the script has ended without calling a Keras model's fit, so every worker did the same work", ALONE)
