"""Which weights are taken for ResNet-50's, and how they are fetched from a stand-in for Hugging Face."""

import collections
import http.server
import json
import math
import struct
import threading
from pathlib import Path

import pytest
from support import TOKEN, pictures

from hpcflow.worker.format import model_files, resnet_layout
from hpcflow.worker.format.problem import Problem
from hpcflow.worker.workloads import download
from hpcflow.worker.workloads.finetune import staging


def safetensors(monkeypatch, depths=(3, 4, 6, 3), more=()):
    """As transformers names them. All tensors start at the same zeros, which keeps the file small."""
    with monkeypatch.context() as patch:
        patch.setattr(resnet_layout, "DEPTHS", depths)
        shapes = resnet_layout.shapes(10)
    header = {"__metadata__": {"format": "pt"}}
    for name, shape in [*shapes.items(), *((name, (1,)) for name in more)]:
        stored = [shape[axis] for axis in model_files._TO_TORCH[len(shape)]]
        header[name] = {"dtype": "F16", "shape": stored, "data_offsets": [0, 2 * math.prod(shape)]}
        if name.endswith("running_var"):
            header[name.replace("running_var", "num_batches_tracked")] = header[name]
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(2 * max(map(math.prod, shapes.values())))


@pytest.mark.parametrize(
    ("network", "config", "said"),
    [
        ({}, {"downsample_in_bottleneck": False, "hidden_act": "relu"}, None),
        ({"depths": (3, 4, 23, 3)}, {}, "another depth: its stages have (3, 4, 23, 3) blocks"),
        ({"depths": (3, 8, 36, 3)}, {}, "another depth: its stages have (3, 8, 36, 3) blocks"),
        ({"depths": (2, 2, 2, 2)}, {}, "another depth: its stages have (2, 2, 2, 2) blocks"),
        (
            {"more": ["resnet.encoder.stages.0.layers.0.layer.3.attention.0.weight"]},
            {},
            "not part of ResNet-50, such as resnet",
        ),
        ({}, {"downsample_in_bottleneck": True}, "config.json says downsample_in_bottleneck = true"),
    ],
)
def test_only_a_resnet_50_is_taken_for_one(cli, monkeypatch, network, config, said):
    Path("model").mkdir()
    Path("model/model.safetensors").write_bytes(safetensors(monkeypatch, **network))
    Path("model/config.json").write_text(json.dumps(config | {"id2label": dict(enumerate("abcdefghij"))}))
    pictures.digits(Path("digits"), classes=2, each=5)
    result = cli("render", "finetune", "--data", "digits", "--weights", "model", "--out", "run")
    if said is None:
        assert result.returncode == 0, result.stderr
        return
    labelling = cli("map", "label", "--model", "model", "--inputs", "digits")
    assert (result.returncode, labelling.returncode, Path("run").exists()) == (2, 2, False)
    assert said in result.stderr and said in labelling.stderr


@pytest.fixture
def hub(monkeypatch):
    """It redirects to its storage, as the real one does. `faults` are acted out there, one for each request."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append((self.path, self.headers["Authorization"]))
            name = self.path.rpartition("/")[2]
            if self.path.startswith("/storage/"):
                fault = server.faults.popleft() if server.faults else None
                return self.reply(fault if isinstance(fault, int) else 200, server.files[name], cut=fault == "cut")
            if self.path.startswith("/private/") and self.headers["Authorization"] != f"Bearer {TOKEN}":
                return self.reply(401)
            return self.reply(302 if name in server.files else 404, Location=f"/storage/{name}")

        def reply(self, status, body=b"", cut=False, **headers):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body[: 1000 if cut or status != 200 else None])

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.faults = [], collections.deque()
        server.files = {"model.safetensors": safetensors(monkeypatch)}
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        monkeypatch.setattr(download, "_PAUSES_SECONDS", (0, 0, 0))
        yield server
        server.shutdown()


def refusal(name):
    with pytest.raises(Problem) as raised:
        staging.weights_file(name, Path("cache"))
    assert not any(path.is_file() for path in Path("cache").rglob("*"))
    return str(raised.value)


def test_a_busy_hub_and_a_download_that_breaks_off_are_tried_again(hub):
    hub.faults.extend([503, "cut", 429])
    assert staging.weights_file("some/resnet", Path("cache")).read_bytes() == hub.files["model.safetensors"]


def test_a_hub_that_stays_down_is_given_up(hub):
    hub.faults.extend([503] * 9)
    assert "503 Service Unavailable" in refusal("some/resnet")
    assert len(hub.faults) == 5


def test_the_default_weights_come_from_the_commit_that_has_their_checksum(hub):
    assert "checksum is wrong" in refusal("microsoft/resnet-50")
    assert "/resolve/34c2154c194f829b11125337b98c8f5f9965ff19/" in hub.requests[0][0]


def test_a_private_model_needs_a_token_which_only_the_hub_gets(hub, monkeypatch):
    assert "export HF_TOKEN" in refusal("private/resnet")
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\nand more")
    assert TOKEN not in refusal("private/resnet")
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\r\n")
    assert staging.weights_file("private/resnet", Path("cache")).is_file()
    assert [token for path, token in hub.requests if path.startswith("/storage/")] == [None]


def test_another_network_on_the_hub_is_refused_by_its_name_and_not_kept(hub, monkeypatch):
    hub.files["config.json"] = b'{"downsample_in_bottleneck": true}'
    assert "some/resnet-v1 is another network" in refusal("some/resnet-v1")
    hub.files = {"model.safetensors": safetensors(monkeypatch, depths=(3, 4, 23, 3))}
    assert "microsoft/resnet-101 is a ResNet of another depth" in refusal("microsoft/resnet-101")
