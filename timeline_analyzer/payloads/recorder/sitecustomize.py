"""Python runs this at its start. It waits for `import torch`, and runs the sitecustomize that it hides.

Every Python of the job reads it. So it imports little, and its syntax is valid from Python 3.0 on.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE = "hvd_timeline_recorder"


class TorchFinder:
    """Lets the usual finders find torch, and starts the recorder when it has been imported."""

    is_hvd_timeline = True

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "torch":
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)  # type: Any
        if spec is None or not hasattr(spec.loader, "get_filename"):
            return spec
        load = spec.loader.exec_module

        def load_and_record(module: "Any") -> None:
            load(module)
            if module.__name__ == "torch" and self in sys.meta_path:
                sys.meta_path.remove(self)
                start_recorder(module)

        spec.loader.exec_module = load_and_record
        return spec


def start_recorder(torch: "Any") -> None:
    try:
        from importlib import import_module

        package = type(sys)(PACKAGE)
        package.__path__ = [os.path.join(FOLDER, PACKAGE)]
        sys.modules[PACKAGE] = package
        import_module(PACKAGE + ".recorder").Recorder(torch, FOLDER).install()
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
        sys.meta_path.insert(0, TorchFinder())
    run_the_hidden_one()
