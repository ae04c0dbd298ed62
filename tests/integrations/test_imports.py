import ast
import sys
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
from support import with_accelerate, with_lightning, with_transformers
from support.toy import rows

import lrkit.integrations
from lrkit.integrations.versions import FLOORS

TRAINERS = {"lightning", "pytorch_lightning", "transformers", "accelerate"}
ROOT = Path(lrkit.integrations.__file__).parent


@pytest.mark.parametrize("path", sorted(str(p.relative_to(ROOT)) for p in ROOT.rglob("*.py")))
def test_a_module_imports_no_trainer_but_its_own(path):
    names = set()
    for node in ast.walk(ast.parse((ROOT / path).read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = [node.module] if hasattr(node, "module") else [a.name for a in node.names]
            names.update(part for module in modules for part in module.split("."))
            if "lrkit.training.callback" in modules:  # our base class, which imports Lightning
                names.add("lightning")
    assert names & TRAINERS <= {Path(path).parts[0]}


@pytest.mark.parametrize(
    ("package", "version", "floor"),
    [
        ("accelerate", "0.34.2", "1.0"),
        ("lightning", "2.1.4", "2.2"),
        ("pytorch_lightning", "1.9.5", "2.2"),
        ("transformers", "4.45.0.dev0", "4.46"),
    ],
)
def test_a_trainer_below_its_floor_is_refused(tmp_path, monkeypatch, package, version, floor):
    import pytorch_lightning

    if package == "accelerate":
        parts = with_accelerate.prepared(rows(1))
        start = lambda: with_accelerate.scheduled(parts, epochs=1)  # noqa: E731
    elif package == "transformers":
        made = with_transformers.trainer(tmp_path)
        start = lambda: with_transformers.trained(made)  # noqa: E731
    else:
        which = {"package": pytorch_lightning} if package == "pytorch_lightning" else {}
        fitted, model = with_lightning.trainer(**which), with_lightning.module(**which)
        start = lambda: fitted.fit(model, with_lightning.loader(1))  # noqa: E731
    monkeypatch.setattr(sys.modules[package], "__version__", version)
    with pytest.raises(lrkit.ScheduleError, match=f'{version} is installed.*"{package}>={floor}"'):
        start()


def test_a_project_may_have_a_lightning_py_of_its_own(tmp_path, monkeypatch):
    import pytorch_lightning

    (tmp_path / "lightning.py").write_text("raise SystemExit('it was run')")
    monkeypatch.syspath_prepend(tmp_path)
    for package, name in (lrkit.integrations, "lightning"), (lrkit.training, "callback"):
        monkeypatch.delattr(package, name)  # so that it is put back
    anew = "lightning.", "lrkit.integrations.lightning.", "lrkit.training.callback."
    kept = {name: each for name, each in sys.modules.items() if not f"{name}.".startswith(anew)}
    with patch.dict(sys.modules, kept, clear=True):
        adapter = import_module("lrkit.integrations.lightning")
    assert issubclass(adapter.ScheduleCallback, pytorch_lightning.Callback)


@pytest.mark.parametrize("package", ["accelerate", "lightning", "transformers"])
def test_the_extras_and_the_oldest_tested_versions_are_the_floors(package):
    floor, project = ".".join(map(str, FLOORS[package])), Path(__file__).parents[2]
    assert f'"{package}>={floor}"' in (project / "pyproject.toml").read_text(encoding="utf-8")
    oldest = project / "tests/integrations/versions/oldest.txt"
    assert f"\n{package}=={floor}." in oldest.read_text(encoding="utf-8")
