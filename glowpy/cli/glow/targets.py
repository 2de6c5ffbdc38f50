"""LLVM's six flags for a target, which Glow passes on, as a triple and a CPU."""

import platform
import re

from glowpy.cli.glow.flags import GlowFlags
from glowpy.errors import UsageError

_ARM = re.compile(r"arm(?!64)|thumb")


def target_and_cpu(flags: GlowFlags) -> tuple[str, str]:
    """The values for --target and --cpu. Either is empty for the default."""
    triple, cpu = flags["target"].lower() or flags["march"], flags["mcpu"]
    if flags["march"] and _family(flags["march"]) != _family(triple):
        raise UsageError(f"-march={flags['march']} contradicts -target={triple}; give only -target")
    changes = [
        f"no{feature[1:]}" if feature.startswith("-") else feature.removeprefix("+")
        for feature in flags.listed("mattr")
    ]
    if not (triple or cpu or changes) and platform.machine().lower() in ("x86_64", "amd64"):
        # As Glow does, so that the bundle runs wherever Glow's did.
        cpu, changes = "native", ["noavx512f"]

    if triple.startswith("riscv"):
        triple = _with_riscv_abi(triple, flags["mabi"], bool(changes))
    elif flags["mabi"] not in ("", "aapcs", "aapcs-linux"):
        raise UsageError(f"cannot honour -mabi={flags['mabi']}; the ABI follows -target")
    if _ARM.match(triple):
        triple = _with_float_abi(triple, flags["float-abi"], cpu)
    is_static = re.search(r"^wasm|-(none|elf|zephyr|nuttx|rtems)\b", triple)
    if flags["relocation-model"] == "pic" and is_static:
        raise UsageError(
            f"cannot honour -relocation-model=pic for {triple}; code is position-independent "
            "where -target names an operating system"
        )
    return triple, ",".join("+".join([name, *changes]) for name in cpu.split(","))


def _family(triple: str) -> str:
    name = triple.replace("x86-64", "x86_64").replace("arm64", "aarch64").partition("-")[0]
    return "arm" if _ARM.match(name) else re.sub(r"(?<=riscv\d\d).*", "", name)


def _with_riscv_abi(triple: str, abi: str, has_features: bool) -> str:
    """Our triples name the extensions, and the widest float among those is the ABI's."""
    if not abi and not has_features:
        return triple
    family, (name, *rest) = _family(triple), triple.split("-")
    base = "ilp32" if family == "riscv32" else "lp64"
    floats = {base: "", f"{base}f": "f", f"{base}d": "fd"}.get(abi or base)
    if floats is None:
        raise UsageError(f"cannot honour -mabi={abi}, but only {base}, {base}f or {base}d")
    if name == family:
        return "-".join([f"{family}i{floats}", *rest])
    if abi and re.sub("[^fd]", "", name.removeprefix(family).replace("g", "fd")) != floats:
        raise UsageError(f"-mabi={abi} contradicts -target={triple}; give -target={family}")
    return triple


def _with_float_abi(triple: str, abi: str, cpu: str) -> str:
    if "-" not in triple and cpu.startswith("cortex-m"):
        triple += "-none"
    if abi in ("", "default"):
        return triple
    stem = re.sub(r"eabi(hf)?$", "", triple)
    if not stem.endswith(("-", "gnu", "musl", "android")):
        stem += "-gnu" if "linux" in stem else "-"
    return f"{stem}eabi{'hf' * (abi == 'hard')}"
