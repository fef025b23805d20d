"""Fetches the pretrained weights before the job needs them. setup.sh runs this with the workload's arguments."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from hpcflow.worker.format import model_files
from hpcflow.worker.format.parser import located
from hpcflow.worker.format.problem import Problem, at_a_terminal
from hpcflow.worker.workloads.download import download
from hpcflow.worker.workloads.finetune import arguments

_SHA256 = {arguments.DEFAULT_WEIGHTS: "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e"}
_SILENCE_SECONDS = 60


def weights_file(given: str, cache: Path) -> Path:
    """Downloads it, unless it is there."""
    if arguments.is_path("--weights", given):
        return model_files.find(located(given))
    path = cache / arguments.cached(given) / model_files.WEIGHTS
    if path.is_file():
        return path
    url = f"{os.environ.get('HF_ENDPOINT', 'https://huggingface.co').rstrip('/')}/{given}/resolve/main/{model_files.WEIGHTS}"
    unchecked = path.parent / f".{os.urandom(4).hex()}" / model_files.WEIGHTS
    try:
        unchecked.parent.mkdir(parents=True)
        print(f"Fetching {given} from Hugging Face, once.", file=sys.stderr)
        download(url, unchecked, model_files.LIMIT_BYTES, _SILENCE_SECONDS)
        if given in _SHA256 and hashlib.sha256(unchecked.read_bytes()).hexdigest() != _SHA256[given]:
            raise OSError("it fails its checksum")
        model_files.read_weights(unchecked)
        unchecked.replace(path)
    except OSError as failure:
        fix = "run setup.sh where there is internet, or give --weights a folder with that file"
        raise Problem(f"the weights could not be fetched from {url}: {failure}", fix) from None
    finally:  # A download that was given up is still writing there.
        shutil.rmtree(str(unchecked.parent), ignore_errors=True)
    return path


if __name__ == "__main__":
    with at_a_terminal():
        weights_file(arguments.parse(sys.argv[1:]).weights, Path(os.environ["HPCFLOW_CACHE_DIR"]))
