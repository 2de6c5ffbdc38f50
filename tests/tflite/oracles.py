"""TFLite Micro and LiteRT. Each takes a file and some calls' inputs, and gives their outputs."""

from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from tflite_micro import runtime

import glowpy


def micro(contents, calls):
    interpreter = runtime.Interpreter.from_bytes(contents, arena_size=1 << 22)
    count = schema.Model.GetRootAs(contents).Subgraphs(0).OutputsLength()
    results = []
    for arrays in calls:
        for at, array in enumerate(arrays):
            interpreter.set_input(array, at)
        interpreter.invoke()
        results.append([interpreter.get_output(at).copy() for at in range(count)])
    return results


def litert(contents, calls, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(model_content=contents, experimental_op_resolver_type=kernels)
    inputs, results = interpreter.get_input_details(), []
    for arrays in calls:
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.resize_tensor_input(detail["index"], array.shape)
        interpreter.allocate_tensors()
        for detail, array in zip(inputs, arrays, strict=True):
            interpreter.set_tensor(detail["index"], array)
        interpreter.invoke()
        results.append(
            [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]
        )
    return results


def ours(contents, calls, backend="interpreter", **options):
    executable = glowpy.compile(contents, backend=backend, **options)
    context = executable.context()
    return [[*context.run(dict(zip(executable.inputs, x, strict=False))).values()] for x in calls]
