import os
import sys

from hpcflow import worker

if "fail" in sys.argv and os.environ["HPCFLOW_ATTEMPT"] == "attempt_1":
    raise KeyError("lr")
for epoch in (1, 2):
    worker.log(epoch=epoch, loss=1 / epoch, examples_per_second=100)
print("trained")
