import subprocess
import sys

import lrkit


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_loads_nothing_heavy():
    heavy = {"torch", "matplotlib", "scipy", "rich", "typer", "yaml"}
    assert python(f"import sys, lrkit; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_without_torch_curves_work_and_the_scheduler_says_what_to_install():
    result = python(
        "import sys; sys.modules['torch'] = None\n"
        "import lrkit\n"
        "print(lrkit.linear().over(2, peak=1)(1), lrkit.Plateau().patience)\n"
        "lrkit.Scheduler"
    )
    assert result.stdout == "0.5 10\n"
    assert "lrkit.Scheduler needs PyTorch. Run `pip install torch`" in result.stderr


def test_every_public_name_exists():
    assert all(getattr(lrkit, name) for name in lrkit.__all__)


def test_help_works_without_torch():
    result = python("import sys; sys.modules['torch'] = None\nimport lrkit\nhelp(lrkit)")
    assert "cosine(" in result.stdout


def test_a_star_import_needs_no_torch():
    result = python("import sys; sys.modules['torch'] = None\nfrom lrkit import *\nprint(cosine())")
    assert result.stdout == "lrkit.cosine()\n"
