"""Python imports this as it starts, because `lrkit run` puts its folder first on PYTHONPATH.

It waits for the script to import torch, and then installs the probe. It also runs the
`sitecustomize` that it hides, if there is one.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module, machinery, util
from types import ModuleType
from typing import Any

# pathlib would slow down every Python that the command starts.
_HERE = os.path.dirname(__file__)  # noqa: PTH120
_PROBE = os.path.dirname(_HERE)  # noqa: PTH120
_PACKAGE = "_lrkit_probe"
_marks: list[Any] = []


def _settings() -> Any:
    import json

    if _PACKAGE not in sys.modules:
        package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        package.__path__ = [_PROBE]
    kind = import_module(f"{_PACKAGE}.evidence").ProbeSettings
    return kind(**json.loads(os.environ[kind.VARIABLE])) if kind.VARIABLE in os.environ else None


def _mark_process() -> None:
    """A dry run ends any Python that has loaded torch and lacks this file among its mappings."""
    import mmap

    settings = _settings()
    if settings is not None and settings.dry and not _marks:
        with open(__file__, "rb") as file:  # noqa: PTH123
            _marks.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _install_probe() -> None:
    settings = _settings()
    if settings is not None:
        import_module(f"{_PACKAGE}.process").Probe(settings).install()


def _try(work: Any) -> None:
    try:
        work()
    except Exception as error:
        _marks.clear()
        print(f"lrkit: cannot watch this run. {type(error).__name__}: {error}", file=sys.stderr)


class _AfterTorch:
    """Lets Python find torch as it always would, and installs the probe once it is imported."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (each for each in sys.meta_path if hasattr(each, "find_spec") and each is not self)
        spec: Any = next(
            filter(None, (each.find_spec(name, path, target) for each in others)), None
        )
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_install(module: ModuleType) -> None:
            if module.__name__ != name:  # one loader may serve many modules
                execute(module)
                return
            _try(_mark_process)
            execute(module)
            _try(_install_probe)

        spec.loader.exec_module = execute_and_install
        return spec


def _run_hidden_sitecustomize() -> None:
    spec = machinery.PathFinder.find_spec(__name__, [each for each in sys.path if each != _HERE])
    if spec is not None and spec.loader is not None:
        module = sys.modules[__name__] = util.module_from_spec(spec)
        spec.loader.exec_module(module)


if "torch" in sys.modules:  # a .pth file has imported it
    _try(_mark_process)
    _try(_install_probe)
else:
    sys.meta_path.insert(0, _AfterTorch())
_run_hidden_sitecustomize()
