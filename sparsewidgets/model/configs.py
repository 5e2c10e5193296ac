"""Facts from a model's config, in the style of transformers or of Ludwig."""

from collections.abc import Mapping
from typing import Any


def facts(config: Mapping[str, Any]) -> dict[str, Any]:
    combiner, architectures = config.get("combiner"), config.get("architectures")
    named = architectures[0] if isinstance(architectures, list) and architectures else config.get("architecture")
    texts = {
        "model_type": config.get("model_type"),
        "architecture": named,
        "combiner": combiner.get("type") if isinstance(combiner, Mapping) else combiner,
    }
    counts = {
        key: len(config[key]) for key in ("input_features", "output_features") if isinstance(config.get(key), list)
    }
    return {key: text for key, text in texts.items() if isinstance(text, str) and text} | counts


def features(config: Mapping[str, Any], key: str) -> list[dict[str, str]]:
    """The name and type of each of a Ludwig model's `input_features` or `output_features`."""
    listed = config.get(key)
    named = (
        [each for each in listed if isinstance(each, Mapping) and "name" in each] if isinstance(listed, list) else []
    )
    return [{field: str(each[field]) for field in ("name", "type") if field in each} for each in named]
