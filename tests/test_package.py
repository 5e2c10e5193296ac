import subprocess
import sys

import sparsewidgets as sw


def modules_after(code):
    listing = f"import sys, sparsewidgets as sw; {code}; print(*sys.modules)"
    return subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True, check=True).stdout.split()


def test_importing_loads_nothing_heavy():
    assert not {"torch", "numpy", "pandas"} & set(modules_after("pass"))


def test_the_core_imports_no_widget_or_plotting_library():
    names = set(sw.__all__) - {"demo", "plots", "Explorer", "Inspector", "RunViewer", "ScalerLab", "TrainingLab"}
    loaded = modules_after(f"[getattr(sw, name) for name in {names}]")
    assert not {"matplotlib", "ipywidgets", "anywidget", "transformers", "tensorboard"} & set(loaded)
