"""Reading the kernels, loops and collectives of a compiled program from XLA's text of it."""

import collections
import functools
import math
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(.*)")
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_COLLECTIVE = re.compile("all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter")
_BOOKKEEPING = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_PARTIAL_READS = {"slice", "dynamic-slice", "gather"}
_UPDATES = {"dynamic-update-slice": 1, "scatter": 2}  # Which operand each one writes in place.


class _Instruction(NamedTuple):
    result: str
    opcode: str
    operands: list[str]
    attributes: str

    def attribute(self, pattern: str) -> str:
        return (re.search(pattern, self.attributes) or ["", ""])[1]


type _Computation = Mapping[str, _Instruction]


class Operation(NamedTuple):
    """Something that the device runs.

    Attributes:
      kind: "kernel", "collective" or "loop".
      opcode: XLA's name for it, or that of the library function that it calls.
      source: the layer and the JAX operation that it came from, where XLA has kept them.
      result: the types and shapes of its results.
      runs: how often it runs in a step. For a loop, that is its trips.
      bytes: what all of those runs read and write. For a collective, the size of its results.
      in_loop: whether it is in the body of a loop.
    """

    kind: str
    opcode: str
    source: str
    result: str
    runs: int
    bytes: int
    in_loop: bool


def shapes(result: str) -> list[tuple[int, ...]]:
    """The shapes in a type such as `(f32[2,3], s32[])`."""
    return [tuple(map(int, filter(None, sizes.split(",")))) for _, sizes in _ARRAY.findall(result)]


def _size(result: str) -> int:
    bits = [int(bits or 8) for bits, _ in _ARRAY.findall(result)]
    return sum(n * math.prod(shape) for n, shape in zip(bits, shapes(result), strict=True)) // 8


def _parse(body: str) -> _Computation:
    return {
        name: _Instruction(result, opcode, re.findall(r"%([\w.-]+)", operands), attributes)
        for name, result, opcode, operands, attributes in _INSTRUCTION.findall(body)
    }


def _traffic(kernel: _Computation) -> int:
    """The bytes that a fused kernel reads and writes, if it touches each just once.

    Of an array that it only slices or updates in place, just that part counts.
    """
    users = collections.defaultdict(list)
    for name, instruction in kernel.items():
        for position, operand in enumerate(instruction.operands):
            users[operand].append((name, position))

    @functools.cache
    def share_read(name: str) -> float:
        parts, whole = 0.0, float(not users[name])
        for user, position in users[name]:
            if position == 0 and kernel[user].opcode in _PARTIAL_READS:
                parts += share_read(user) * _size(kernel[user].result) / _size(kernel[name].result)
            elif position or kernel[user].opcode not in _UPDATES:
                whole = max(whole, share_read(user))
        return min(1, parts + whole)

    def written(name: str) -> int:
        result, opcode, operands, _ = kernel[name]
        if opcode in ("tuple", "bitcast"):
            return sum(map(written, operands))
        return _size(kernel[operands[_UPDATES[opcode]]].result if opcode in _UPDATES else result)

    inputs = {name: _size(x.result) for name, x in kernel.items() if x.opcode == "parameter"}
    return round(sum(n * share_read(name) for name, n in inputs.items())) + written([*kernel][-1])


def operations(text: str) -> list[Operation]:
    """Lists what a compiled program runs, from its `as_text()`.

    A loop whose trips depend on the data is counted as one trip.
    """
    found = _COMPUTATION.findall(text)
    program = {name: _parse(body) for _, name, body in found}

    def walk(computation: _Computation, runs: int, in_loop: bool) -> Iterator[Operation]:
        for x in computation.values():
            # Of an asynchronous pair, the half that has a kernel's code or a collective's result.
            collective = _COLLECTIVE.match(x.opcode)
            if x.opcode in _BOOKKEEPING or x.opcode.endswith("-start" if collective else "-done"):
                continue
            called = program.get(x.attribute(r"(?:calls|body|to_apply)=%([\w.-]+)"), {})
            source = x.attribute('op_name="(.*?)"').partition("/")[2]
            opcode = x.attribute('custom_call_target="(.*?)"') or x.opcode
            result = re.sub(r"\{.*?\}|/\*.*?\*/", "", x.result)
            if x.opcode == "while":
                trips = runs * int(x.attribute(r'"known_trip_count":\{"n":"(\d+)') or 1)
                yield from (body := list(walk(called, trips, True)))
                moved = sum(part.bytes for part in body if part.kind == "kernel")
                yield Operation("loop", opcode, source, "", trips, moved, in_loop)
            elif x.opcode in ("call", "async-start"):
                yield from walk(called, runs, in_loop)
            elif collective:
                moved = runs * _size(x.result)
                yield Operation("collective", collective[0], source, result, runs, moved, in_loop)
            elif opcode != "AllocateBuffer":
                arrays = [x.result, *(computation[name].result for name in x.operands)]
                fused = x.opcode in ("fusion", "fusion-start")
                moved = _traffic(called) if fused else sum(map(_size, arrays))
                yield Operation("kernel", opcode, source, result, runs, runs * moved, in_loop)

    (entry,) = (name for is_entry, name, _ in found if is_entry)
    return list(walk(program[entry], 1, False))
