"""Functions that LLVM's language cannot express.

They are given as bytes, as llvmlite can assemble only for the host's architecture.
"""

from llvmlite import ir

from glowpy.backends.cpu.codegen.emitter import I8, I32, I64, POINTER, VOID, new_function
from glowpy.backends.cpu.targets.target import Target

_CPUID = (
    "53"  # push rbx
    "89f8"  # mov eax, edi
    "89d1"  # mov ecx, edx
    "0fa2"  # cpuid
    "8906"  # mov [rsi], eax
    "895e04"  # mov [rsi+4], ebx
    "894e08"  # mov [rsi+8], ecx
    "5b"  # pop rbx
    "c3"  # ret
)
_ISAR0 = (
    "000638d5"  # mrs x0, id_aa64isar0_el1
    "c0035fd6"  # ret
)
# Each touches the pages of a new frame from the top down. Its size is in rax, or in x15 as 16s.
_STACK_PROBES = {
    "x86_64": (
        "4989e2"  # mov r10, rsp
        "4989e3"  # mov r11, rsp
        "4929c3"  # sub r11, rax
        "418502"  # again: test [r10], eax
        "4981ea00100000"  # sub r10, 4096
        "4d39da"  # cmp r10, r11
        "77f1"  # ja again
        "418503"  # test [r11], eax
        "c3"  # ret
    ),
    "aarch64": (
        "f0030091"  # mov x16, sp
        "f1732fcb"  # sub x17, sp, x15, lsl 4
        "1f0240f9"  # again: ldr xzr, [x16]
        "100640d1"  # sub x16, x16, 4096
        "1f0211eb"  # cmp x16, x17
        "a8ffff54"  # b.hi again
        "3f0240f9"  # ldr xzr, [x17]
        "c0035fd6"  # ret
    ),
}


def define_cpuid(module: ir.Module) -> ir.Function:
    """void cpuid(uint32_t leaf, uint32_t registers[3], uint32_t subleaf)."""
    function = new_function(module, "cpuid", VOID, I32, POINTER, I32)
    function.calling_convention = "x86_64_sysvcc"
    return _with_body(function, _CPUID)


def define_isar0(module: ir.Module) -> ir.Function:
    """uint64_t isar0(void): AArch64's instruction set. Linux lets programs read it, since 4.11."""
    return _with_body(new_function(module, "isar0", I64), _ISAR0)


def define_stack_probe(module: ir.Module, target: Target) -> None:
    """Windows grows a stack a page at a time, so LLVM calls this before it takes a larger frame.

    The object has a private one, as each compiler's library knows it by another name.
    """
    is_mingw = target.is_x86 and target.platform.environment == "gnu"
    probe = new_function(module, "___chkstk_ms" if is_mingw else "__chkstk", VOID, exported=True)
    _with_body(probe, _STACK_PROBES[target.architecture]).linkage = "internal"


def _with_body(function: ir.Function, digits: str) -> ir.Function:
    code = bytearray.fromhex(digits)
    prologue = ir.ArrayType(I8, len(code))(code)
    function.attributes.discard("uwtable")
    # Attributes print in sorted order, and the prologue must be the last.
    for attribute in ("naked", "noinline", "optnone", f"prologue {prologue}"):
        function.attributes.add(attribute)
    ir.IRBuilder(function.append_basic_block()).unreachable()
    return function
