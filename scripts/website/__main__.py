"""Build the manual and the course as a static site: python -m scripts.website [FOLDER] [--live NUMBER ...]

The lessons that show an Explorer or a ScalerLab are run, so that those are live in the site.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from sphinx.cmd.build import build_main

from .sources import gather

_MARK = ".buildinfo"  # Sphinx leaves it in every site


def build(folder: Path, live: list[int] | None = None) -> None:
    if folder.exists() and any(folder.iterdir()) and not (folder / _MARK).exists():
        sys.exit(f"{folder} holds something other than an earlier site. Name another folder.")
    with tempfile.TemporaryDirectory() as name:
        source, built, cache = (Path(name, each) for each in ("source", "built", "cache"))
        gather(source, built / "live", live)
        settings = ["--conf-dir", Path(__file__).parent, "--doctree-dir", cache, "--fail-on-warning", "--quiet"]
        if build_main([*map(str, [*settings, source, built])]):
            sys.exit("The site was not built, because of the warnings above.")
        shutil.rmtree(folder, ignore_errors=True)
        shutil.move(built, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("site"))
    parser.add_argument("--live", type=int, nargs="*", help="run only these lessons. The others keep their pictures")
    options = parser.parse_args()
    build(options.folder, options.live)
    print(f"Open {options.folder / 'index.html'} in a browser.")


if __name__ == "__main__":
    main()
