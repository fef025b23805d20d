import json

from hpcflow.worker.probe import observe

print(json.dumps(observe()))
