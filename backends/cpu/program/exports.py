"""A bundle's symbols, which another shared library's of the same names must not replace.

On ELF the first library to define a name serves all, unless the name is protected. Functions are.
Data cannot be, as executables copy it out of libraries. So it has a second name that is protected,
which the header gives to the code of libraries.
"""

from dataclasses import replace

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import POINTER, Emitter, new_function
from glowpy.backends.cpu.codegen.toolchain import Unit
from glowpy.backends.cpu.targets.target import Target


class Exports:
    def __init__(self, module: ir.Module, target: Target) -> None:
        self._module, self._target = module, target
        platform = target.platform
        self._can_be_replaced = platform.uses_elf and platform.system not in ("none", "unknown")
        self._lines: list[str] = []
        self.aliases: dict[str, str] = {}
        """The second name of each variable."""

    def function(self, name: str, result: ir.Type, *parameters: ir.Type) -> Emitter:
        function = new_function(self._module, name, result, *parameters, exported=True)
        function.linkage = "protected" if self._can_be_replaced else ""
        return Emitter(function, self._target)

    def data(self, name: str, value: ir.Constant, alignment: int | None = None) -> ir.Value:
        own = f"{name}." if self._can_be_replaced else name
        variable = ir.GlobalVariable(self._module, value.type, own)
        variable.initializer, variable.global_constant = value, True
        variable.align, variable.type = alignment, POINTER
        if self._can_be_replaced:
            variable.linkage = "internal"
            self.aliases[name] = alias = f"{name}_in_library"
            self._lines.append(f'@"{name}" = alias {value.type}, ptr @"{own}"')
            self._lines.append(f'@"{alias}" = protected alias {value.type}, ptr @"{own}"')
        return variable

    def finished(self) -> Unit:
        """llvmlite has no aliases, so they are added as text."""
        unit = Unit.of(self._module)
        return replace(unit, text="\n".join([unit.text, *self._lines]), is_main=True)
