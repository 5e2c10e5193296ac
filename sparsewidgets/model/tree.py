"""A model's modules as a tree. A bare checkpoint has the one that its names spell."""

from dataclasses import dataclass, field

from .layer import Layer
from .model import Model
from .modules import children, type_name, walk


@dataclass
class Part:
    """One module. A tied parameter counts where it first appears."""

    name: str
    type: str = ""
    parameters: int = 0  # its children's too
    own: list[tuple[str, Layer]] = field(default_factory=list)  # by the name that each has here
    counted: bool = False  # it has parameters of its own or no children, and is no second name of another


def parent_of(name: str) -> str:
    return name.rpartition(".")[0]


def parts_of(model: Model) -> dict[str, Part]:
    """By name, parents before their children. The root's name is empty."""
    parts, seen = {"": Part("")}, set()
    for prefix, module in walk(model.module) if model.module is not None else ():
        name, leaf = prefix[:-1], next(children(module), None) is None
        parts[name] = Part(name, type_name(module), counted=leaf and id(module) not in seen)
        seen.add(id(module))

    def reach(name: str) -> Part:
        if name not in parts:
            reach(parent_of(name))
            parts[name] = Part(name)
        return parts[name]

    for layer in model.layers.values():
        for name in (layer.name, *layer.aliases):
            reach(parent_of(name)).own.append((name, layer))
        owner = parts[parent_of(layer.name)]
        owner.parameters, owner.counted = owner.parameters + layer.size, True
    for part in reversed(parts.values()):
        if part.name:
            parts[parent_of(part.name)].parameters += part.parameters
        if part.own and not part.type:
            part.type = min((layer.type for _, layer in part.own), key=lambda type: type == "bias")
    return parts
