"""Putting a few nodes in the place of a value of an ONNX graph."""

from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Nodes:
    """New nodes and constants, named after the value that they stand for."""

    def __init__(self, graph: Any, value: Any) -> None:
        self._graph, self._value = graph, value
        self._names = (f"{value.name}_part{number}" for number in count())
        self._nodes: list[Any] = []

    def constant(self, array: NDArray[Any], name: str | None = None) -> Any:
        import onnx_ir

        tensor = onnx_ir.tensor(array, name=name or next(self._names))
        value = onnx_ir.Value(name=tensor.name, const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def shared(self, name: str, array: NDArray[Any]) -> Any:
        """A constant that the graph holds only once."""
        name = f"sparsewidgets_{name}"
        return self._graph.initializers.get(name) or self.constant(array, name)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> Any:
        """An array among the inputs becomes a constant."""
        import onnx_ir

        values, name = (
            [self.constant(each) if isinstance(each, np.ndarray) else each for each in inputs],
            next(self._names),
        )
        self._nodes.append(onnx_ir.node(kind, values, attributes, name=f"node_{name}"))
        self._nodes[-1].outputs[0].name = name
        return self._nodes[-1].outputs[0]

    def cast(self, value: Any, dtype: str) -> Any:
        import onnx_ir

        return self.op("Cast", value, to=onnx_ir.DataType[dtype])

    def replace_with(self, result: Any) -> None:
        import onnx_ir

        old, graph = self._value, self._graph
        producer = old.producer()
        graph.insert_before(producer or graph[0], self._nodes)
        result.type, result.shape = old.type, old.shape
        onnx_ir.convenience.replace_all_uses_with(old, result, replace_graph_outputs=True)
        if producer is None:
            del graph.initializers[old.name]
        else:
            graph.remove(producer, safe=True)
            result.name = old.name  # which may be that of an output of the file
