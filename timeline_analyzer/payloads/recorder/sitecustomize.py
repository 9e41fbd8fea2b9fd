"""Python runs this at its start. It starts the responder, waits for torch or jax, and runs the file that it hides.

Every Python of the job reads it. So it imports little, and its syntax is valid from Python 3.0 on.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "hvd_timeline_recorder"
# The wrapper makes these folders only for the parts that it wants.
STEPS_FOLDER, ANSWERS_FOLDER = os.path.join(FOLDER, "out"), os.path.join(FOLDER, "answers")
RANK_VARIABLES = (
    ("RANK", "LOCAL_RANK"),
    ("HOROVOD_RANK",),
    ("OMPI_COMM_WORLD_RANK",),
    ("PMI_RANK",),
    ("PMIX_RANK",),
    ("PALS_RANKID",),
    ("SLURM_PROCID", "SLURM_STEP_ID"),
)


class Finder:
    """Lets the usual finders find a framework, and starts its recorder when it has been imported."""

    is_hvd_timeline = True

    def __init__(self, responder: "Any") -> None:
        self.responder = responder
        self.starts = {"torch": (start_recorder, follow_collectives), "jax": (start_jax_recorder,)}

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.starts:
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)  # type: Any
        if spec is None or not hasattr(spec.loader, "get_filename"):
            return spec
        load = spec.loader.exec_module

        def load_and_record(module: "Any") -> None:
            load(module)
            if module.__name__ == name and name in self.starts:
                self.start_in(module)

        spec.loader.exec_module = load_and_record
        return spec

    def start_in(self, framework: "Any") -> None:
        self.responder = self.responder or start_responder(None)
        for start in self.starts.pop(framework.__name__):
            try:
                start(framework, self.responder)
            except Exception:
                continue  # the job runs without it


def own_module(name: str) -> "Any":
    if PACKAGE not in sys.modules:
        package = type(sys)(PACKAGE)
        package.__path__ = [os.path.join(FOLDER, PACKAGE)]
        sys.modules[PACKAGE] = package
    __import__(PACKAGE + "." + name)
    return sys.modules[PACKAGE + "." + name]


def rank_by_the_environment() -> "int | None":
    """Each rank variable counts only together with the names beside it."""
    for names in RANK_VARIABLES:
        if all(name in os.environ for name in names) and os.environ[names[0]].isdecimal():
            return int(os.environ[names[0]])
    return None


def start_responder(rank: "int | None") -> "Any":
    try:
        if not os.path.isdir(ANSWERS_FOLDER):
            return None
        responder = own_module("responder").Responder(ANSWERS_FOLDER, rank)
        responder.install()
        return responder
    except Exception:
        return None  # the job runs without it


def start_recorder(torch: "Any", responder: "Any") -> None:
    if os.path.isdir(STEPS_FOLDER):
        install(own_module("recorder").Recorder(torch, FOLDER), responder)


def start_jax_recorder(jax: "Any", responder: "Any") -> None:
    if os.path.isdir(STEPS_FOLDER):
        install(own_module("jax_steps").JaxRecorder(jax, FOLDER), responder)


def install(recorder: "Any", responder: "Any") -> None:
    recorder.install()
    if responder:
        responder.recorders.append(recorder)


def follow_collectives(torch: "Any", responder: "Any") -> None:
    if responder:
        responder.torch = own_module("torch_waits").TorchWaits(torch)
    if responder and os.path.isdir(STEPS_FOLDER):
        own_module("torch_waits").keep_nccls_dumps(STEPS_FOLDER)


def note_redirected_output(rank: int) -> None:
    """torchrun keeps a rank's redirected output beside its error file."""
    try:
        folder = os.path.dirname(os.environ.get("TORCHELASTIC_ERROR_FILE", ""))
        if folder and {"stdout.log", "stderr.log"}.intersection(os.listdir(folder)):
            with open(os.path.join(STEPS_FOLDER, "rank-" + str(rank) + ".output"), "w") as note:
                note.write(os.path.abspath(folder))
    except Exception:
        return  # the job runs without it


def run_the_hidden_one() -> None:
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != FOLDER]
    this_module = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this_module)


if __name__ == "sitecustomize":
    # A wrapped command can hold another one. Then only the inner one records.
    if not any(hasattr(finder, "is_hvd_timeline") for finder in sys.meta_path):
        own_rank = rank_by_the_environment()
        sys.meta_path.insert(0, Finder(None if own_rank is None else start_responder(own_rank)))
        if own_rank is not None:
            note_redirected_output(own_rank)
    run_the_hidden_one()
