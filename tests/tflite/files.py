"""Writing small TensorFlow Lite files, through LiteRT's own classes for the schema."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

RESOURCE = "resource"
_LATER = {"StableHLOComposite"}


def _type_code(dtype):
    return getattr(
        schema.TensorType, (dtype if dtype is RESOURCE else np.dtype(dtype).name).upper()
    )


class File:
    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.main = self.subgraph()

    def subgraph(self):
        self.model.subgraphs.append(schema.SubGraphT([], [], [], []))
        return Subgraph(self.model, len(self.model.subgraphs) - 1)

    def contents(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())


class Subgraph:
    """A tensor is its number, and None is one that is absent."""

    def __init__(self, model, number):
        self.model, self.number, self.table = model, number, model.subgraphs[number]

    def __getitem__(self, tensor):
        return self.table.tensors[tensor]

    def tensor(self, shape=(), dtype="float32", scale=None, zero=0, axis=0, **fields):
        number = len(self.table.tensors)
        fields = {"name": f"t{self.number}_{number}"} | fields
        tensor = schema.TensorT(list(shape), _type_code(dtype), **fields)
        if scale is not None:
            scales = np.ravel(scale).astype(np.float32)
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=np.full(len(scales), zero), quantizedDimension=axis
            )
        self.table.tensors.append(tensor)
        return number

    def input(self, *arguments, **keywords):
        self.table.inputs.append(self.tensor(*arguments, **keywords))
        return self.table.inputs[-1]

    def output(self, *arguments, **keywords):
        self.table.outputs.append(self.tensor(*arguments, **keywords))
        return self.table.outputs[-1]

    def constant(self, array, shape=None, dtype=None, **keywords):
        """Python's numbers become 32 bits wide."""
        if not isinstance(array, np.ndarray):
            array = np.asarray(array, np.asarray(array).dtype.kind + "4")
        self.model.buffers.append(schema.BufferT(np.frombuffer(array.tobytes(), np.uint8)))
        shape, buffer = array.shape if shape is None else shape, len(self.model.buffers) - 1
        return self.tensor(shape, dtype or array.dtype, buffer=buffer, **keywords)

    def add(self, kind, inputs, outputs, table="", custom=None, **options):
        """`table` is the name of its options' class, without "OptionsT"."""
        number = schema.BuiltinOperator.CUSTOM if custom else getattr(schema.BuiltinOperator, kind)
        code = schema.OperatorCodeT(min(number, 127), kind if custom else None, builtinCode=number)
        self.model.operatorCodes.append(code)
        inputs = [-1 if x is None else x for x in inputs]
        operator = schema.OperatorT(len(self.model.operatorCodes) - 1, inputs, list(outputs))
        operator.customOptions = custom and np.frombuffer(custom, np.uint8)
        if table in _LATER:
            operator.builtinOptions2Type = getattr(schema.BuiltinOptions2, f"{table}Options")
            operator.builtinOptions2 = getattr(schema, f"{table}OptionsT")(**options)
        elif table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.table.operators.append(operator)
        return operator
