"""What the code that a start reaches says of how it is distributed, and of how it takes its settings."""

import re
from typing import Any

from hpcflow.projects.reach import Reach
from hpcflow.tasks.task import Library

_IN_CODE = r"(?m)^[^#\n]*(?:{})"
_STRATEGY = _IN_CODE.format("MultiWorkerMirroredStrategy|ParameterServerStrategy|TF_CONFIG")
_TORCH = _IN_CODE.format("init_process_group|torch\\.distributed|DistributedDataParallel")
_ALL_GPUS = _IN_CODE.format(r"(?<!\w)MirroredStrategy|CentralStorageStrategy|multi_gpu_model|nn\.DataParallel")
_OWN_RANKS = _IN_CODE.format(r"\btorchrun\b|torch\.distributed\.(run|launch)|accelerate launch|\bmp\.spawn\(")
_MPI = _IN_CODE.format(r"PMIX?_(RANK|SIZE)|OMPI_COMM_WORLD|MPI_LOCALRANKID|\b(mpirun|mpiexec|horovodrun)\b")
_KERAS_3 = _IN_CODE.format(
    r"\bkeras\.(ops|random|distribution|Operation|utils\.PyDataset)\b|\bkeras import .*\b(ops|random|distribution)\b"
    r"|(import|from) keras_hub\b|TF_USE_LEGACY_KERAS['\"\]]* *[=,] *['\"]?(0|[Ff]alse)"
)
_AGAINST_DISTRIBUTING = {
    "backend": r"""(?m)^os\.environ\[['"]KERAS_BACKEND['"]\] *= *['"](?!tensorflow)""",
    "strategy": r"(?m)^\w+ *= *[\w.]*\b(Mirrored|OneDevice|CentralStorage)Strategy\(",  # whatever happens
    "graph": r"(?m)^[\w.]*disable_(eager_execution|v2_behavior)\(",
    "stateful": _IN_CODE.format(r"(LSTM|GRU|RNN)\w*\([^\n]*\bstateful *= *True"),
}
IMPORTS_MPI = r"(?m)^\s*(import|from)\s+(horovod|mpi4py)\b"
_ASSIGNMENTS = _IN_CODE.format(r"hydra\.main|OmegaConf\.from_cli|from hydra import .*\bmain\b")
_PARSES = r"\b(argparse|click|typer|absl|fire|argv)\b"

# Libraries that import Horovod or mpi4py for a script, and those that are known not to need either.
_BRING_MPI = "horovod mpi4py tensorpack stable_baselines baselines spinup deephyper mpi4jax merlin nvtabular schwimmbad"
_WITHOUT_MPI = """
absl accelerate albumentations attr attrs bs4 click cloudpickle comet_ml cv2 datasets dill dotenv easydict einops fire
flax gin google gym gymnasium h5py hpcflow huggingface_hub hydra imageio imgaug IPython jax jaxlib joblib keras
keras_cv keras_hub keras_nlp keras_preprocessing keras_tuner librosa lightgbm lightning loguru lxml matplotlib
ml_collections mlflow mpl_toolkits netCDF4 networkx nibabel nltk numba numpy omegaconf optax optuna packaging pandas
PIL pkg_resources plotly psutil pyarrow pydantic pydicom pylab pytorch_lightning requests rich sacred scipy seaborn
sentencepiece setuptools SimpleITK six skimage sklearn soundfile sympy tabulate tensorboard tensorboardX tensorflow
tensorflow_addons tensorflow_datasets tensorflow_hub tensorflow_io tensorflow_probability tensorflow_text termcolor
tf_keras tifffile timm tokenizers toml torch torchaudio torchvision tqdm transformers typer typing_extensions urllib3
wandb wrapt xarray xgboost yacs yaml zarr
"""
_WITH_TENSORFLOW = """
absl google grpc h5py horovod hpcflow keras markdown mpi4py numpy packaging pkg_resources requests setuptools six
tensorboard tensorflow termcolor typing_extensions urllib3 werkzeug wrapt IPython
"""
_FRAMEWORKS = {"tensorflow": "tensorflow", "tf_keras": "tensorflow", "keras": "keras", "torch": "torch", "jax": "jax"}


def is_well_known(module: str) -> bool:
    return module in _WITHOUT_MPI.split()


def of(reach: Reach, command_line: str) -> dict[str, Any]:
    """As fields of a Source."""
    text, outside = f"{reach.text}\n{command_line}", reach.outside
    first = next(iter(reach.texts.values()), "")
    frameworks = tuple(sorted({name for module, name in _FRAMEWORKS.items() if module in outside}))
    # A library far from the script may well offer Horovod without this script using it.
    meant = outside & (reach.surely | reach.nearby)
    signs: dict[Library, object] = {
        "horovod": "horovod" in meant,
        "tf": re.search(_STRATEGY, text),
        "mpi": "mpi4py" in meant,
        "torch": "torch" in frameworks and re.search(_TORCH, text),
    }
    library = next((name for name, sign in signs.items() if sign), None)
    hinted = outside & set(_BRING_MPI.split()) or re.search(_MPI, text)
    unseen = tuple(sorted(one for one in outside if not (is_well_known(one) or reach.has_folder(one))))
    return {
        "distributes_with": library,
        "fits": ".fit(" in text,
        "frameworks": frameworks,
        "needs_tensorflow": "tensorflow" in reach.surely,
        "needs_keras_3": bool(re.search(_KERAS_3, text)),
        "drives_all_gpus": bool(re.search(_OWN_RANKS, text) or (not library and re.search(_ALL_GPUS, text))),
        "hints_at_mpi": not library and bool(hinted or reach.may_reach(IMPORTS_MPI)),
        "unseen": unseen[:20],
        "against_distributing": _against_distributing(reach, frameworks, bool(unseen)),
        "further_imports": tuple(
            sorted(one for one in reach.surely if one not in _WITH_TENSORFLOW.split() and not reach.has_folder(one))
        ),
        "installs_packages": bool(re.search(_IN_CODE.format(r"\bpip3? +(-\S+ +)*install"), text)),
        "sets_python_path": "PYTHONPATH" in text,
        "takes_assignments": bool(re.search(_ASSIGNMENTS, first if re.search(_PARSES, first) else text)),
    }


def _against_distributing(reach: Reach, frameworks: tuple[str, ...], has_unseen: bool) -> str | None:
    """A library that we do not know may import Keras for the script, and call `fit` for it."""
    text, trains = reach.text, r"\.(fit|fit_generator|train_on_batch)\b"
    is_closed = reach.texts and not (has_unseen or "keras_tuner" in reach.outside or reach.may_reach(trains))
    if (
        is_closed
        and not {"tensorflow", "keras"} & set(frameworks)
        and not reach.outside & {"keras_hub", "transformers"}
    ):
        return "no keras"
    if is_closed and not re.search(_IN_CODE.format(trains), text):
        return "no fit"
    return next((name for name, pattern in _AGAINST_DISTRIBUTING.items() if re.search(pattern, text)), None)
