import contextlib
import functools
import http.server
import socket
import threading
from pathlib import Path

import pytest
from support import sample_arrays, write_gzipped_idx

from hpcflow.worker.workloads.mnist import reading, staging


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HPCFLOW_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@contextlib.contextmanager
def mirror_of(folder, monkeypatch):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=str(folder))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HPCFLOW_MNIST_MIRROR", f"http://127.0.0.1:{server.server_port}")
        yield
        server.shutdown()


def test_a_download_is_kept_and_not_repeated(monkeypatch, capsys):
    monkeypatch.setattr(reading, "FULL", reading.SAMPLE)  # The sample stands in for the whole.
    with mirror_of(write_gzipped_idx(Path("mirror"), sample_arrays()), monkeypatch):
        staging.stage(None)
    assert len(list(Path("cache/data/mnist").iterdir())) == 4
    capsys.readouterr()
    staging.stage(None)
    assert capsys.readouterr().err == ""


@pytest.mark.full
def test_the_real_data_set_passes_the_checksum(full_mnist, monkeypatch):
    with mirror_of(full_mnist, monkeypatch):
        staging.stage(None)
    data = staging.load(None)
    assert (data.name, len(data.train_labels)) == ("MNIST", 60_000)


def test_a_download_that_is_not_mnist_is_thrown_away(monkeypatch, capsys, cache):
    with mirror_of(write_gzipped_idx(Path("mirror"), sample_arrays()), monkeypatch):
        staging.stage(None)
    assert "checksum" in capsys.readouterr().err
    assert list((cache / "data").iterdir()) == []
    assert staging.load(None).name == "MNIST sample"


def test_a_silent_network_on_a_compute_node_means_the_sample(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("HPCFLOW_MNIST_MIRROR", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("SLURM_JOB_ID", "1")
        staging.stage(None)
    assert "on this compute node (no answer in 3 seconds), so training will use a sample" in capsys.readouterr().err
