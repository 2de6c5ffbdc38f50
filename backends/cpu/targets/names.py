"""From the names that --target and --cpu take, to a target."""

import difflib
from collections.abc import Sequence
from dataclasses import replace

import llvmlite.binding as llvm

from glowpy.backends.cpu.targets.architectures import ARCHITECTURES, MICRO_KIB, Architecture, Cpu
from glowpy.backends.cpu.targets.host import host_features, host_triple
from glowpy.backends.cpu.targets.target import Target
from glowpy.backends.cpu.targets.triples import Triple, platform_of
from glowpy.errors import UsageError
from glowpy.spelling import spelled

_KIB = 1024


def resolve_target(triple: str | None = None, cpu: str | None = None) -> Target:
    """The target that the user named. With neither name it is this machine.

    `cpu` is a name, and then any number of "+FEATURE" and "+noFEATURE".
    """
    platform = Triple.parse(triple or host_triple())
    architecture = ARCHITECTURES[platform.architecture]
    name, *changes = (cpu or "").strip().lower().split("+")
    if name == "native" or not (name or triple):
        chosen, extras = _host_cpu(platform)
        changes = [*extras, *changes]
    elif name and (name != "generic" or platform.architecture != "arm"):
        chosen = _named_cpu(name, platform)
    else:
        chosen = _default_cpu(platform)

    features = architecture.implied_by(chosen.features)
    if platform.architecture == "arm":
        platform = replace(platform, variant=chosen.version)
        features = _arm_features(platform, features, changes)
    elif platform.architecture.startswith("riscv"):
        platform = replace(platform, variant=platform.variant or _usual_extensions(platform))
        letters = platform.variant.replace("g", "imafd").removeprefix("i")
        features = architecture.implied_by([*features, *letters])
    for change in changes:
        features = _changed(features, change, architecture)

    full_name = "+".join([chosen.name, *changes])
    has_adders = chosen.has_spare_adders and "fma" in features
    kind = {"has_spare_adders": has_adders, "is_microcontroller": chosen.l2_kib == MICRO_KIB}
    target = Target(str(platform), full_name, features, chosen.l2_kib * _KIB, **kind)
    _check_features(target)
    return target


def _host_cpu(platform: Triple) -> tuple[Cpu, list[str]]:
    """The best CPU that this machine can stand for, and what it has beyond that."""
    if platform.architecture != platform_of(host_triple())[0]:
        raise UsageError(
            f"{spelled('cpu', 'native')} is this machine's, which is not {platform.architecture}"
        )
    architecture = ARCHITECTURES[platform.architecture]

    def is_present(*features: str) -> bool:
        return host_features().issuperset(architecture.implied_by(features))

    # A hypervisor may hide features that the CPU's name implies.
    usable = {cpu.name: cpu for cpu in architecture.cpus if is_present(*cpu.features)}
    names = llvm.get_host_cpu_name(), "x86-64-v4", "x86-64-v3", "x86-64-v2", "x86-64"
    chosen = next((usable[name] for name in names if name in usable), architecture.cpus[0])
    own = architecture.implied_by(chosen.features)
    return chosen, [name for name in architecture.features if name not in own and is_present(name)]


def _named_cpu(name: str, platform: Triple) -> Cpu:
    by_name = {cpu.name: cpu for cpu in ARCHITECTURES[platform.architecture].cpus}
    if name in by_name:
        return by_name[name]
    homes = [home for home, known in ARCHITECTURES.items() if name in (c.name for c in known.cpus)]
    if homes:
        raise UsageError(
            f"the CPU {name!r} is not {platform.architecture} but {' or '.join(homes)}: "
            f"give a {spelled('target')} of that architecture"
        )
    choices = difflib.get_close_matches(name, by_name) or list(by_name)[:4]
    raise UsageError(f"unknown CPU {name!r}: try {' or '.join(choices)}")


def _default_cpu(platform: Triple) -> Cpu:
    cpus = ARCHITECTURES[platform.architecture].cpus
    if platform.system in ("darwin", "macosx") and platform.architecture == "aarch64":
        return _named_cpu("apple-m1", platform)
    if platform.architecture != "arm":
        return cpus[0]
    if not platform.variant and platform.system in ("none", "unknown"):
        raise UsageError(
            f"{platform} covers many CPUs: name one, as with {spelled('cpu', 'cortex-m4')}"
        )
    # Systems spell their version as v7, v7a, v7l or v7hl.
    version = (platform.variant or "v7").removesuffix("neon").rstrip("ahl")
    matches = [cpu for cpu in cpus if cpu.version.rstrip("a") == version]
    if not matches:
        versions = ", ".join(dict.fromkeys(cpu.version for cpu in cpus))
        raise UsageError(f"unknown Arm version {platform.variant!r}: the versions are {versions}")
    has_neon = platform.variant.endswith("neon") or platform.environment.startswith("android")
    return next((cpu for cpu in matches if has_neon and "neon" in cpu.features), matches[0])


def _arm_features(platform: Triple, own: tuple[str, ...], changes: list[str]) -> tuple[str, ...]:
    """Under the soft ABI nothing has turned the floating-point unit on, unless the user says so."""
    arm = ARCHITECTURES["arm"]
    wanted = arm.implied_by(change for change in changes if change in arm.features)
    if platform.float_abi or platform.environment.startswith("android") or "fp" in wanted:
        return own
    return arm.without(arm.without(own, "fp"), "mve")


def _usual_extensions(platform: Triple) -> str:
    return "imac" if platform.architecture == "riscv32" and platform.system != "linux" else "gc"


def _changed(features: tuple[str, ...], change: str, architecture: Architecture) -> tuple[str, ...]:
    if change in architecture.baseline:
        return features
    if change in architecture.features:
        return architecture.implied_by([*features, change])
    if change.removeprefix("no") in architecture.features:
        return architecture.without(features, change.removeprefix("no"))
    raise UsageError(
        f"unknown CPU feature {change!r}: the features are {', '.join(architecture.features)}"
    )


def _check_features(target: Target) -> None:
    needed = target.platform.float_abi
    if needed and needed not in target.features:
        raise UsageError(
            f"{target.triple} passes floats in registers that {target.cpu} lacks: "
            f"give a {spelled('target')} with the soft-float ABI"
        )
    if target.architecture == "arm":
        # No CPU of another version has these, and LLVM may abort if it is asked for one.
        arm, version = ARCHITECTURES["arm"], target.platform.variant
        peers = [cpu for cpu in arm.cpus if cpu.version == version]
        possible = arm.implied_by(name for cpu in peers for name in cpu.features)
        for name in target.features:
            if name not in possible and not (name == "fp64" and "fp" in possible):
                raise UsageError(f"{target.cpu}: no CPU of Arm{version} has the feature {name!r}")


def cpu_names(cpus: str | None) -> Sequence[str | None]:
    if cpus is None or "," not in cpus:
        return [cpus]
    names = cpus.split(",")
    if not all(name.partition("+")[0].strip() for name in names):
        raise UsageError(f"a CPU's name is missing in {cpus!r}: write x86-64-v3,x86-64-v4")
    return names


def best_first(targets: Sequence[Target]) -> list[Target]:
    """The widest vectors first, and none after a target that has only some of its features."""
    platform = targets[0].platform
    if (
        len(targets) > 1
        and platform.architecture == "aarch64"
        and platform.system in ("linux", "none")
    ):
        # All levels read the same panels, and `smmla` would need its own.
        targets = [replace(t, features=tuple(set(t.features) - {"i8mm"})) for t in targets]
    elif len(targets) > 1 and not targets[0].is_x86:
        raise UsageError(
            f"a bundle can ask what its CPU has only on x86-64, and on AArch64 under Linux: for "
            f"{platform}, give {spelled('cpu')} one name, and compile a bundle for each"
        )
    return sorted({*targets}, key=lambda t: (t.vector_bytes, len(t.features), t.cpu), reverse=True)
