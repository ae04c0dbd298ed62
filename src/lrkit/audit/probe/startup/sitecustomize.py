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


def _install_probe() -> None:
    import json

    package = sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
    package.__path__ = [_PROBE]
    settings = import_module(f"{_PACKAGE}.evidence").Settings
    if settings.VARIABLE in os.environ:
        told = settings(**json.loads(os.environ[settings.VARIABLE]))
        import_module(f"{_PACKAGE}.process").Probe(told).install()


def _try_to_install_probe() -> None:
    try:
        _install_probe()
    except Exception as error:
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
            execute(module)
            if module.__name__ == name:  # one loader may serve many modules
                _try_to_install_probe()

        spec.loader.exec_module = execute_and_install
        return spec


def _run_hidden_sitecustomize() -> None:
    spec = machinery.PathFinder.find_spec(__name__, [each for each in sys.path if each != _HERE])
    if spec is not None and spec.loader is not None:
        module = sys.modules[__name__] = util.module_from_spec(spec)
        spec.loader.exec_module(module)


if "torch" in sys.modules:  # a .pth file has imported it
    _try_to_install_probe()
else:
    sys.meta_path.insert(0, _AfterTorch())
_run_hidden_sitecustomize()
