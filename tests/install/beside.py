"""Check that lrkit installs beside its users' toolkits, and changes none of their packages.

Run with `make test-beside`. It needs uv and the package index. Each toolkit is only resolved, alone
and then with lrkit. One small environment is installed, to load a config with HyperPyYAML.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROJECT = Path(__file__).parents[2]
TOOLKITS = ("speechbrain", "espnet", "nemo-toolkit[asr]", "axolotl", "llamafactory")
PYTHON = "3.12"  # the newest ESPnet and axolotl need it
# lrkit needs none of these, and an index that serves no metadata would send gigabytes for them.
LEFT_OUT = (
    "torch torchaudio torchvision torchcodec torchao triton xformers bitsandbytes flash-attn "
    "cuda-bindings cuda-python numba-cuda"
)
CONFIG = """
lr: 0.001
schedule: !apply:lrkit.cosine
  peak: !ref <lr>
  warmup: 100
"""
LOAD = """
import hyperpyyaml, lrkit, pathlib, ruamel.yaml
built = hyperpyyaml.load_hyperpyyaml(pathlib.Path("hyperparams.yaml").read_text())["schedule"]
assert built == lrkit.load("hyperparams.yaml") == lrkit.cosine(peak=0.001, warmup=100)
print("HyperPyYAML and lrkit load the same config, with ruamel.yaml", ruamel.yaml.__version__)
"""


def uv(folder, *arguments):
    command = [sys.executable, "-m", "uv", "--quiet", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, stdout=subprocess.PIPE, text=True).stdout


def resolved(folder, *sources):
    """The version of each package that a fresh install would get."""
    options = "--excludes", "left-out.txt", "--build-constraints", "no-torch.txt"
    pins = uv(folder, "pip", "compile", "--python-version", PYTHON, *options, *sources)
    return dict(re.findall(r"(?m)^([\w.-]+)==(\S+)", pins))


def changes(folder, toolkit):
    """What adding lrkit does to a toolkit's packages."""
    (folder / "toolkit.txt").write_text(toolkit)
    alone = resolved(folder, "toolkit.txt")
    (folder / "lrkit.txt").write_text(f"lrkit @ {PROJECT.as_uri()}")
    both = resolved(folder, "toolkit.txt", "lrkit.txt")
    moved = [
        f"{name} {old} -> {both.get(name)}" for name, old in alone.items() if both.get(name) != old
    ]
    version = alone[toolkit.partition("[")[0]]
    print(f"{toolkit} {version}, {len(alone)} packages: {', '.join(moved) or 'none changed'}")
    return moved


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "left-out.txt").write_text("\n".join(LEFT_OUT.split()))
        (folder / "no-torch.txt").write_text("torch<0")  # a build that asks for it fails at once
        moved = [change for toolkit in TOOLKITS for change in changes(folder, toolkit)]
        (folder / "hyperparams.yaml").write_text(CONFIG)
        python = folder / "venv" / "bin" / "python"
        uv(folder, "venv", "--python", sys.executable, "venv")
        uv(folder, "pip", "install", "--python", python, "hyperpyyaml", PROJECT)
        subprocess.run([python, "-c", LOAD], cwd=folder, check=True)
    return 1 if moved else 0


if __name__ == "__main__":
    sys.exit(main())
