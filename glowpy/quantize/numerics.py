"""The options that say which numbers a model computes with, and the one place that applies them."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from glowpy.errors import UsageError
from glowpy.frontend.sized_model import Variant
from glowpy.graph import DType, Function, Node
from glowpy.graph.composite import bodies_within
from glowpy.graph.types import BFLOAT16, FLOAT16, FLOAT32, FLOATS, INT8
from glowpy.options import NumberOptions, part_of
from glowpy.passes import constants, control, rewrite
from glowpy.quantize import blocks, int8
from glowpy.quantize.caches import with_narrow_caches
from glowpy.quantize.halves import Halves, half_obstacles
from glowpy.quantize.narrowing import Format, narrowed
from glowpy.quantize.network import QUANTISED, Layer, Network, check_patterns
from glowpy.quantize.plan import Plan
from glowpy.quantize.profile import Profile
from glowpy.spelling import spelled

_HALVES = {"float16": FLOAT16, "bfloat16": BFLOAT16}


@dataclass
class Summary:
    dtype: DType
    narrowed: list[str] = field(default_factory=list)
    """The layers that compute in that type."""
    kept: list[tuple[str, str]] = field(default_factory=list)
    """The others, each with the reason."""


@dataclass(frozen=True, kw_only=True)
class Numerics(NumberOptions, Variant):
    profile: Profile | None = None
    latest: list[Summary] = field(default_factory=list, init=False, compare=False)
    """What became of the layers in the last `apply`, which may have taken minutes."""

    @staticmethod
    def of(options: NumberOptions) -> Numerics:
        """The user's options, checked, and with the profile read."""
        profile, kept = options.profile, options.keep_float
        if isinstance(kept, str) or not all(isinstance(x, str) for x in kept):
            raise UsageError(f"keep_float must be a list of names, not {kept!r}")
        of_int8 = {
            "schema": options.schema != "asymmetric",
            "integer_inputs": options.integer_inputs,
            "integer_outputs": options.integer_outputs,
            "keep_float": kept and options.precision == "float32" and not options.quantize_weights,
        }
        name = next(filter(of_int8.get, of_int8), None)
        if name and options.quantize_weights:
            raise UsageError(f"{spelled(name)} does not apply to {spelled('quantize_weights')}")
        if isinstance(profile, str | os.PathLike):
            profile = Profile.load(profile)
        elif profile is None:
            if name:
                raise UsageError(f"{spelled(name)} needs {spelled('profile')}, from calibration")
        elif not isinstance(profile, Profile):
            raise UsageError(f"profile must be a path or a Profile, not a {type(profile).__name__}")
        if options.quantize_weights and profile and not profile.importance:
            logging.getLogger("glowpy").warning(
                f"{profile.source} has only ranges, which weights in blocks have no use for. "
                "Calibrate again for better ones"
            )
        given = Numerics(**part_of(options, NumberOptions))
        return replace(given, profile=profile, keep_float=tuple(kept))

    def input_type(self, declared: DType) -> DType:
        return INT8 if self.integer_inputs and declared in FLOATS else declared

    def cache_type(self, declared: DType) -> DType:
        return _HALVES.get(self.precision, declared) if declared == FLOAT32 else declared

    def check(self, function: Function) -> None:
        check_patterns(self.keep_float, function)
        if self.profile:
            self.narrowest(Network(function))

    def apply(self, function: Function) -> Function:
        function, self.latest[:] = self.summarised(function)
        return function

    def summarised(self, function: Function) -> tuple[Function, list[Summary]]:
        """The function in these numbers, and what became of its layers."""
        check_patterns(self.keep_float, function)
        summaries: list[Summary] = []
        if self.quantize_weights:
            summaries.append(Summary(blocks.CODE_TYPES[self.quantize_weights]))
            function = _narrowed_everywhere(function, partial(self._blocks, summary=summaries[-1]))
            function = control.everywhere(blocks.rounding_activations, function)
        elif self.profile:
            summaries.append(Summary(INT8))
            function = self._in_int8(function, self.profile, summaries[-1])
        if self.precision in _HALVES:
            summaries.append(Summary(_HALVES[self.precision]))
            function = with_narrow_caches(function, _HALVES[self.precision])
            function = _narrowed_everywhere(function, partial(self._halves, summary=summaries[-1]))
            if len(summaries) > 1:  # Only what integers left is of interest.
                summaries[1].kept = [x for x in summaries[1].kept if x[1] != QUANTISED]
        return function, summaries

    def narrowest(self, network: Network) -> tuple[Plan, Format]:
        """Weights in blocks if asked for, or else int8 if there is a profile, or else 16 bits."""
        if self.quantize_weights:
            return self._blocks(network, Summary(blocks.CODE_TYPES[self.quantize_weights]))
        if self.profile:
            return self._int8(network, Summary(INT8))
        return self._halves(network, Summary(_HALVES[self.precision]))

    def _blocks(self, network: Network, summary: Summary) -> tuple[Plan, Format]:
        reasons, profile = blocks.block_obstacles(network), self.profile or Profile({})
        weighted = [x for x in network.layers if x.weights_at is not None]
        if self.profile and weighted:
            int8.check_profile(profile, network, [x for x in weighted if x not in reasons])
        for layer in weighted:
            if layer.label in profile.keep_float:
                reasons.setdefault(layer, "the profile keeps it float")
        layers, kept = self._choose(network, reasons, summary, weighted)
        format = blocks.Blocks(network, layers, summary.dtype, profile.importance)
        return Plan(network, layers, kept, lambda _: False), format

    def _halves(self, network: Network, summary: Summary) -> tuple[Plan, Format]:
        layers, kept = self._choose(network, half_obstacles(network, summary.dtype), summary)
        return Plan(network, layers, kept), Halves(summary.dtype)

    def _int8(self, network: Network, summary: Summary) -> tuple[Plan, Format]:
        assert self.profile
        ranges, reasons = self.profile.ranges, int8.int8_obstacles(network)
        int8.check_profile(self.profile, network, [x for x in network.layers if x not in reasons])
        for layer in network.layers:
            if layer.label in self.profile.keep_float:
                reasons.setdefault(layer, "the profile keeps it float")
            if any(network.names[x] not in ranges for x in layer.data):
                reasons.setdefault(layer, "the profile has no range for its input")
        layers, kept = self._choose(network, reasons, summary)
        listed = set(self.profile.keep_float)
        kept.update(node for node in network.function.nodes if network.label_of(node) in listed)
        plan = Plan(network, layers, kept, lambda x: network.names[x] in ranges)
        return plan, int8.Int8(plan, ranges, self.schema)

    def _in_int8(self, function: Function, profile: Profile, summary: Summary) -> Function:
        function = narrowed(*self._int8(Network(function), summary))
        for network in map(Network, bodies_within(function)):
            summary.kept += [(x.label, "it is inside an If or a Loop") for x in network.layers]
        if self.integer_inputs:
            function = int8.with_integer_inputs(function, profile, self.schema)
        if self.integer_outputs:
            function = int8.with_integer_outputs(function, profile, self.schema)
        return function

    def _choose(
        self,
        network: Network,
        reasons: Mapping[Layer, str],
        summary: Summary,
        among: Sequence[Layer] | None = None,
    ) -> tuple[list[Layer], set[Node]]:
        """The layers to narrow, and the nodes that the user keeps float."""
        kept, layers = network.select(self.keep_float), []
        asked = f"{spelled('keep_float')} asks for it"
        for layer in network.layers if among is None else among:
            if reason := reasons.get(layer, asked * (layer.node in kept)):
                summary.kept.append((layer.label, reason))
            else:
                summary.narrowed.append(layer.label)
                layers.append(layer)
        return layers, kept


def _narrowed_everywhere(
    function: Function, plan: Callable[[Network], tuple[Plan, Format]]
) -> Function:
    def narrow(function: Function) -> Function:
        function = narrowed(*plan(Network(function)))
        # So that bodies, which come next, know their weights.
        has_bodies = any(bodies_within(function))
        return rewrite(function, (*constants.RULES, *control.RULES)) if has_bodies else function

    return control.everywhere(narrow, function)
