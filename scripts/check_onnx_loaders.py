"""Open real ONNX exports with sentence-transformers and Optimum: python -m scripts.check_onnx_loaders [FOLDER]

Optimum needs an older transformers than sparsewidgets does. So the two are installed in .venv-optimum, which takes
torch and ONNX Runtime from this environment. Exports that FOLDER already holds are not made again.
"""

import json
import site
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".venv-optimum"
# With the two loaders come the libraries that they would otherwise find outside, in versions that are too new.
LOADERS = ("optimum-onnx==0.1.0", "sentence-transformers==5.7.0", "datasets==4.4.1")
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PRECISIONS = (None, "int8", "int4")
TEXTS = ["A fine film.", "It drags on for hours, and nobody in it can act.", "The river is high today."]
EXPECTED = "expected.json"


def export(folder: Path) -> None:
    """Beside each export go the outputs that ONNX Runtime alone gives."""
    import onnxruntime
    from transformers import AutoTokenizer

    import sparsewidgets as sw

    # Without examples nothing is repaired, which is no matter to a loader. The blocks still get unequal widths.
    kinds: dict[str, tuple[str, dict[str, Any], str]] = {
        "embedder": (EMBEDDER, {"sparsity": 0}, "sentence_embedding"),
        "classifier": (CLASSIFIER, {"sparsity": 0.6, "pattern": "width", "allocation": "global"}, "logits"),
    }
    for kind, (source, options, output) in kinds.items():
        plans = []  # those that are held share their file of floats
        for precision in PRECISIONS:
            if ((own := folder / f"{kind}-{precision or 'float32'}") / EXPECTED).exists():
                continue
            plans.append(sw.plan(source, sw.Recipe(**options, precision=precision)))
            plans[-1].save(own, format="onnx", overwrite=True)
            tokens = AutoTokenizer.from_pretrained(own, trust_remote_code=False)(
                TEXTS, padding=True, return_tensors="np"
            )
            found = onnxruntime.InferenceSession(own / "model.onnx").run([output], dict(tokens))[0]
            (own / EXPECTED).write_text(json.dumps(found.tolist()), "utf-8")


def load(folder: Path) -> int:
    """This runs in Optimum's environment. Returns the number of failures."""
    from optimum.onnxruntime import ORTModelForFeatureExtraction, ORTModelForSequenceClassification
    from sentence_transformers import SentenceTransformer
    from transformers import AutoTokenizer

    def tokens(own: str) -> Any:
        return AutoTokenizer.from_pretrained(own)(TEXTS, padding=True, return_tensors="pt")

    def pooled(own: str) -> Any:
        inputs = tokens(own)
        states = ORTModelForFeatureExtraction.from_pretrained(own)(**inputs).last_hidden_state
        sums = (states * inputs["attention_mask"][..., None]).sum(1)
        return sums / sums.norm(dim=1, keepdim=True)

    loaders = {
        ("embedder", "sentence-transformers"): lambda own: SentenceTransformer(own, backend="onnx").encode(TEXTS),
        ("embedder", "Optimum"): pooled,
        ("classifier", "Optimum"): lambda own: ORTModelForSequenceClassification.from_pretrained(own)(**tokens(own))[0],
    }
    failures = 0
    for (kind, name), loader in loaders.items():
        for own in sorted(folder.glob(f"{kind}-*")):
            try:
                off = abs(np.asarray(loader(str(own))) - json.loads((own / EXPECTED).read_text("utf-8"))).max()
                outcome = "passed" if off < 1e-4 else f"FAILED: its outputs are {off:.2g} off"
            except Exception as error:
                outcome = f"FAILED: {error!r:.300}"
            failures += outcome != "passed"
            print(f"{own.name}, {(own / 'model.onnx').stat().st_size / 1e6:.1f} MB, in {name}: {outcome}")
    return failures


def optimum_python() -> Path:
    paths = sysconfig.get_paths("venv", vars={"base": str(HOME)})
    python = Path(paths["scripts"]) / "python"
    venv.create(HOME, with_pip=not HOME.exists())
    (Path(paths["purelib"]) / "outer.pth").write_text("\n".join(site.getsitepackages()), "utf-8")
    subprocess.check_call([python, "-m", "pip", "install", "--quiet", *LOADERS])
    return python


def main() -> int:
    if sys.argv[1:2] == ["--load"]:
        return load(Path(sys.argv[2]))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()
        export(folder)
        command = [str(optimum_python()), "-m", "scripts.check_onnx_loaders", "--load", str(folder)]
        return subprocess.call(command, cwd=ROOT, stdin=subprocess.DEVNULL)


if __name__ == "__main__":
    sys.exit(main())
