"""A session's and a run's options. Those that cannot change a result are accepted and ignored."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from glowpy.errors import UnsupportedError

GraphOptimizationLevel = IntEnum(
    "GraphOptimizationLevel",
    {
        "ORT_DISABLE_ALL": 0,
        "ORT_ENABLE_BASIC": 1,
        "ORT_ENABLE_EXTENDED": 2,
        "ORT_ENABLE_LAYOUT": 3,
        "ORT_ENABLE_ALL": 99,
    },
)
ExecutionMode = IntEnum("ExecutionMode", {"ORT_SEQUENTIAL": 0, "ORT_PARALLEL": 1})
ExecutionOrder = IntEnum(
    "ExecutionOrder", {"DEFAULT": 0, "PRIORITY_BASED": 1, "MEMORY_EFFICIENT": 2}
)

# How the keys of `add_session_config_entry` begin that concern only threads, memory or speed.
_HARMLESS = (
    *("session.intra_op", "session.inter_op", "session.force_spinning", "session.dynamic_block"),
    *("session.use_env_allocators", "session.use_device_allocator", "session.disable_prepacking"),
    *("session.disable_aot", "session.strict_shape", "session.x64quantprecision", "memory."),
    "optimization.disable_specified_optimizers",
)


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: Any = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: Any = ExecutionMode.ORT_SEQUENTIAL
    execution_order: Any = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)
    _dims: dict[str, int] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dims[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        is_as_we_do = (key, value) in (
            ("session.load_model_format", "ONNX"),
            ("session.set_denormal_as_zero", "0"),
        )
        if not key.startswith(_HARMLESS) and not is_as_we_do:
            _refuse(f"the session setting {key!r}")
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entries[key]

    def add_free_dimension_override_by_denotation(self, *_: object) -> None:
        _refuse("add_free_dimension_override_by_denotation")

    def add_initializer(self, *_: object) -> None:
        _refuse("add_initializer")

    def add_external_initializers(self, *_: object) -> None:
        _refuse("add_external_initializers")

    def register_custom_ops_library(self, *_: object) -> None:
        _refuse("register_custom_ops_library")


@dataclass(slots=True)
class RunOptions:
    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""

    def add_run_config_entry(self, key: str, value: str) -> None:
        if not key.startswith(_HARMLESS):
            _refuse(f"the run setting {key!r}")


def compile_keywords(options: SessionOptions) -> dict[str, Any]:
    if options.optimized_model_filepath:
        _refuse("optimized_model_filepath")
    return {
        "threads": max(options.intra_op_num_threads, 0) or None,
        "dims": dict(options._dims) or None,
    }


def _refuse(option: str) -> NoReturn:
    raise UnsupportedError(f"glowpy cannot honour {option}")
