"""Fetches the pretrained weights before the job needs them. setup.sh runs this with the workload's arguments."""

import hashlib
import os
import re
import shutil
import sys
from pathlib import Path

from hpcflow.worker.format import model_files
from hpcflow.worker.format.parser import located
from hpcflow.worker.format.problem import Problem, at_a_terminal
from hpcflow.worker.workloads.download import Failed, download
from hpcflow.worker.workloads.finetune import arguments

# The commit, and the file's SHA-256 in it.
_PINNED = {
    arguments.DEFAULT_WEIGHTS: (
        "34c2154c194f829b11125337b98c8f5f9965ff19",
        "9c6061af1f450bb0847e529fd742aa5066017be379c71bbf5546b198e5b13a1e",
    )
}
_SILENCE_SECONDS, _CONFIG_LIMIT_BYTES = 60, 2**24
_FIXES = {
    401: "check the model's name, and for a private one export HF_TOKEN with a token that has not expired",
    403: "export HF_TOKEN with the token of an account that can read the model",
    404: f"name a model that has a {model_files.WEIGHTS}",
    429: "try again later, export HF_TOKEN for a higher rate limit",
}


def _token() -> str:
    token = os.environ.get("HF_TOKEN", "").strip()
    if not re.fullmatch(r"[!-~]*", token):  # http.client's own complaint would show it.
        raise Problem("HF_TOKEN contains spaces or other characters that a token cannot have", "copy the token again")
    return token


def _fetch_config(weights_url: str, weights: Path) -> None:
    """Only it tells ResNet-50 from some other networks with the same tensors."""
    url = f"{weights_url.rpartition('/')[0]}/{model_files.CONFIG}"
    try:
        download(url, weights.with_name(model_files.CONFIG), _CONFIG_LIMIT_BYTES, _SILENCE_SECONDS, _token())
    except Failed as failure:
        if failure.status != 404:
            raise


def weights_file(given: str, cache: Path) -> Path:
    """Downloads it, unless it is there."""
    if arguments.is_path("--weights", given):
        return model_files.find(located(given))
    path = cache / arguments.cached(given) / model_files.WEIGHTS
    if path.is_file():
        return path
    revision, checksum = _PINNED.get(given, ("main", None))
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    url = f"{hub}/{given}/resolve/{revision}/{model_files.WEIGHTS}"
    unchecked = path.parent / f".{os.urandom(4).hex()}" / model_files.WEIGHTS
    try:
        unchecked.parent.mkdir(parents=True)
        print(f"Fetching {given} from Hugging Face, once.", file=sys.stderr)
        download(url, unchecked, model_files.LIMIT_BYTES, _SILENCE_SECONDS, _token())
        if checksum and hashlib.sha256(unchecked.read_bytes()).hexdigest() != checksum:
            raise OSError("its checksum is wrong")
        if not checksum:
            _fetch_config(url, unchecked)
        model_files.read_weights(unchecked, called=given)
        unchecked.replace(path)
    except OSError as failure:
        fix = _FIXES.get(getattr(failure, "status", 0), "run setup.sh where there is internet")
        message = f"the weights could not be fetched from {url}: {failure}"
        raise Problem(message, f"{fix}, or give --weights a folder with that file") from None
    finally:  # A download that was given up is still writing there.
        shutil.rmtree(str(unchecked.parent), ignore_errors=True)
    return path


if __name__ == "__main__":
    with at_a_terminal():
        name = arguments.parse(sys.argv[1:]).weights
        # What is in the cache is read too, since an earlier release let deeper networks in.
        model_files.read_weights(weights_file(name, Path(os.environ["HPCFLOW_CACHE_DIR"])), called=name)
