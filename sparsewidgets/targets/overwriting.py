"""An export into a folder that holds something: which files go, which stay, and when it is refused.

Weights only give way to their like, or to the export that replaces an earlier one. Weights that stay keep their config.
"""

import filecmp
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..checkpoints import mask_file, peft_adapter
from ..checkpoints.files import settings_in
from ..checkpoints.folders import COMPACT, WEIGHT_FILES, WEIGHTS, file_names, is_training_state, is_weights, shard_map
from ..checkpoints.transformers_adapter.saving import origin_of
from ..errors import Error, listed
from ..model.model import Model
from .card_file import SPARE_NAME
from .companions import without_paths
from .shards import INDEX

_LOADED_BY_NAME = re.compile(r"((diffusion_)?pytorch_|tf_|flax_|rust_|adapter_)?model[.-]|(onnx|openvino)/")
_ELSEWHERE = "Choose another folder."


@dataclass(frozen=True)
class Overwriting:
    folder: Path
    model: Model
    weights: str  # the new export's file of weights, or the name that it would have without shards

    @property
    def is_source(self) -> bool:
        origin = origin_of(self.model)
        return isinstance(origin, Path) and origin.resolve() == self.folder.resolve()

    def superseded(self, draft: Path) -> list[str]:
        """The files that must go. The weights come first, so that no loader takes a half-exchanged folder."""
        if not self.folder.is_dir():
            return []
        going = self.going()
        if (config := settings_in(self.folder / "config.json")) and (draft / "config.json").is_file():
            staying = [name for name in self._weights_here() if name not in going and not (draft / name).exists()]
            if staying and without_paths(config) != settings_in(draft / "config.json"):
                raise Error(
                    f"{self.folder} holds {listed(staying)}, whose config.json this export would replace. {_ELSEWHERE}"
                )
        return going

    def going(self) -> list[str]:
        """It raises if the new weights cannot stand beside those that stay."""
        earlier = self._earlier_export()
        going = [self.weights, *filter(self._gives_way, earlier)]
        are_its_shards = self.is_source and (self.model.origin is None or self.model.origin.weights == INDEX)
        if self.weights == WEIGHTS and (are_its_shards or INDEX in going or not (self.folder / INDEX).exists()):
            going = [INDEX, *going, *self._shards()]
        # A loader takes the first of these that it finds, or all of them.
        rivals = (INDEX, COMPACT) if self.weights == WEIGHTS else WEIGHT_FILES
        staying = [name for name in rivals if name not in going and (self.folder / name).exists()]
        if staying and self.weights != peft_adapter.WEIGHTS:
            whose = "the source's" if self.is_source else "other"
            raise Error(
                f"{self.folder} holds {whose} weights, {listed(staying)}, which would be read in place of this export, "
                f"or lost to it. {_ELSEWHERE}"
            )
        return sorted(dict.fromkeys(going), key=lambda name: not is_weights(name))

    def own_files(self, files: Sequence[str], draft: Path) -> list[str]:
        """What a later export may remove. A file that was there already, as in the source's folder, is the user's."""
        earlier = mask_file.exported_files(self.folder) or ()
        new = [name for name in files if name not in earlier]
        unchanged, _, _ = filecmp.cmpfiles(draft, self.folder, new, shallow=False)
        return [name for name in files if name not in unchanged]

    def warnings(self, files: Sequence[str]) -> list[str]:
        """On the folder once the export's `files` are in it."""
        others = [name for name in file_names(self.folder) if name not in files and _LOADED_BY_NAME.match(name)]
        if stale := sorted(filter(is_weights, others)):
            return [f"{self.folder} still holds {listed(stale)}, which is no part of this export and is not pruned."]
        return []

    def _earlier_export(self) -> list[str]:
        masks = mask_file.file_in(self.folder)
        if not mask_file.our_metadata(masks):
            return []
        names = mask_file.exported_files(self.folder)
        return [*([WEIGHTS, COMPACT] if names is None else names), masks.name, SPARE_NAME]

    def _gives_way(self, name: str) -> bool:
        """Of an earlier export's files. Weights that were trained and saved back have lost our metadata."""
        if name not in (WEIGHTS, COMPACT, INDEX, *self._shards()):
            return True
        if self.is_source and self.weights not in (WEIGHTS, COMPACT):
            return False
        files = self._shards() if name == INDEX else [name]
        return all(mask_file.our_metadata(self.folder / each) for each in files)

    def _shards(self) -> list[str]:
        return sorted(set(shard_map(self.folder / INDEX).values())) if (self.folder / INDEX).is_file() else []

    def _weights_here(self) -> list[str]:
        names = [name for name in file_names(self.folder) if "/" not in name]
        return sorted(name for name in names if is_weights(name) and not is_training_state(name))
