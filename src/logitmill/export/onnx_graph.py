"""An ONNX graph under construction. Values are known by their names."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import numpy as np

import logitmill
from logitmill.errors import needs_extra

_OPSETS, _IR_VERSION = {"": 18, "ai.onnx.ml": 4}, 9  # The first with a LabelEncoder for doubles.


class Graph:
    def __init__(self, reserved: Iterable[str]) -> None:
        """`reserved` are the names of the columns, which no other value may take."""
        try:
            import onnx
        except ImportError as error:
            raise needs_extra("Export to ONNX", "onnx") from error
        self._onnx: Any = onnx
        self._taken, self._serial = set(reserved), count()
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []

    def free_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def _declared(self, name: str, dtype: type, shape: tuple[int, ...]) -> Any:
        element = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        return self._onnx.helper.make_tensor_value_info(name, element, ["rows", *shape])

    def input(self, name: str, dtype: type, *shape: int) -> str:
        """`shape` is that of one row, and text has the dtype `object`."""
        self._inputs[name] = self._declared(name, dtype, shape)
        return name

    def output(self, name: str, value: str, width: int) -> None:
        name = self.free_name(name)
        self._nodes.append(self._onnx.helper.make_node("Identity", [value], [name]))
        self._outputs.append(self._declared(name, np.float64, (width,)))

    def constant(self, values: Any, dtype: type = np.float64) -> str:
        name = self.free_name(f"constant{next(self._serial)}")
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def apply(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self.free_name(f"{operator}{next(self._serial)}")
        self._nodes.append(self._onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def cast(self, value: str, dtype: type) -> str:
        return self.apply("Cast", value, to=self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def find(self, value: str, keys: list[Any], dtype: type) -> str:
        """The place of each value among `keys`, or len(keys). A NaN key matches NaN."""
        tensor = self._onnx.numpy_helper.from_array
        return self.apply(
            "LabelEncoder",
            value,
            domain="ai.onnx.ml",
            keys_tensor=tensor(np.array(keys, dtype)),
            values_tensor=tensor(np.arange(len(keys), dtype=np.int64)),
            default_tensor=tensor(np.array([len(keys)], np.int64)),
        )

    def to_model(self, metadata: dict[str, str]) -> Any:
        helper = self._onnx.helper
        model = helper.make_model(
            helper.make_graph(self._nodes, "logitmill", list(self._inputs.values()), self._outputs, self._constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="logitmill",
            producer_version=logitmill.__version__,
        )
        helper.set_model_props(model, metadata)
        return model
