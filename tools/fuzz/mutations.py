"""Changes to a file that need no knowledge of its format: to bytes, text, JSON and protobuf."""

import math
import re
from collections.abc import Iterator
from random import Random
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

SMALL = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 8, 16, 33, 65]
LARGE = [1000, 65537, 10**6, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1]
LARGE += [-1000, -(2**31), -(2**63)]
FLOATS = [0.0, -0.0, 0.5, -1.0, 2.0, 1e-3, 1e-6, 1e-40, 1e4, 1e9, 3e38]
FLOATS += [math.inf, -math.inf, math.nan]
NAMES = [
    *("", " ", "0", "int", "größe", "x" * 600, "a\0b", "back\\", "%s%n\u202e", "\x1b[2J\x07"),
    *('"; #error\n', "*/ @NAME@ ??/\n", "$(error x) `x` ${x}", "</script><b>&", '"] -> {', "../x"),
]


def integer(rng: Random, near: int = 0) -> int:
    return rng.choice(rng.choices([SMALL, LARGE, [near - 1, near + 1, -near]], [5, 3, 2])[0])


def mutate_bytes(rng: Random, data: bytes) -> bytes:
    changed = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        at, length = rng.randrange(len(changed) + 1), rng.choice([1, 1, 2, 4, 8, 64])
        match rng.randrange(10):
            case 0:
                del changed[at:]
            case 1:
                del changed[at : at + length]
            case 2:
                changed[at:at] = changed[rng.randrange(len(changed) + 1) :][:length]
            case 3:
                changed[at : at + length] = rng.choice([b"\0", b"\xff", b"\x7f"]) * length
            case 4 | 5:
                changed[at : at + 1] = rng.randbytes(1)
            case _:
                changed[at : at + 1] = [b ^ 1 << rng.randrange(8) for b in changed[at : at + 1]]
    return bytes(changed)


def mutate_text(rng: Random, text: str) -> bytes:
    """Replace a word or a number, or repeat a piece so often that it nests without end."""
    tokens = re.findall(r"\w+|\s+|.", text)
    at = rng.choice([i for i, token in enumerate(tokens) if not token.isspace()])
    match rng.randrange(6):
        case 0:
            return mutate_bytes(rng, text.encode())
        case 1:
            tokens[at] = "".join(tokens[at : at + rng.randint(1, 12)]) * rng.choice([0, 2, 20_000])
        case 2:
            tokens[at] = rng.choice(NAMES + tokens)
        case _:
            at = rng.choice([i for i, token in enumerate(tokens) if token.isalnum()])
            tokens[at] = str(rng.choice([integer(rng), integer(rng), rng.choice(FLOATS), 10**30]))
    return "".join(tokens).encode()


def mutate_document(rng: Random, document: Any) -> None:
    """Change one member of a JSON document, in place."""
    places = list(_places(document))
    holder, key = rng.choice(places)
    other_holder, other_key = rng.choice(places)
    match rng.randrange(6), holder[key]:
        case 0, _:
            del holder[key]
        case 1, value if isinstance(holder, dict):
            holder[rng.choice([*NAMES, "\ud800"])] = holder.pop(key)
        case 1, value:
            holder += [value] * rng.choice([1, 70])
        case 2, _:
            other = other_holder[other_key]
            holder[key] = rng.choice([None, True, [], {}, [[]], 1.5, 7, "x", repr(other)])
        case _, bool(value):
            holder[key] = not value
        case _, int(value):
            holder[key] = rng.choice([integer(rng, value), 64 * integer(rng), 10**400])
        case _, float():
            holder[key] = rng.choice(FLOATS)
        case _:
            words = [h[k] for h, k in places if isinstance(h[k], str)]
            holder[key] = rng.choice([*NAMES, "\ud800", *words])


def _places(holder: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(holder, dict | list):
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            yield holder, key
            yield from _places(holder[key])


def mutate_object(rng: Random, root: Any) -> None:
    """Change one number or list among an object's attributes, at any depth."""
    holder, key = rng.choice(list(_attributes(root)))
    match value := holder[key]:
        case bool():
            holder[key] = not value
        case int():
            holder[key] = integer(rng, value)
        case float():
            holder[key] = rng.choice(FLOATS)
        case np.ndarray() if rng.random() < 0.7:
            holder[key] = value = value.copy()
            number = rng.choice(FLOATS if value.dtype.kind == "f" else SMALL)
            value[rng.randrange(len(value))] = np.array(number).astype(value.dtype)
        case _:
            holder[key] = rng.choice([value[1:], value[:-1], None, value[::-1]])


def _attributes(owner: Any) -> Iterator[tuple[Any, Any]]:
    holder = owner if isinstance(owner, list) else getattr(owner, "__dict__", {})
    for key in range(len(holder)) if isinstance(holder, list) else holder:
        is_filled = isinstance(holder[key], list | np.ndarray) and len(holder[key])
        if is_filled or isinstance(holder[key], int | float):
            yield holder, key
        yield from _attributes(holder[key])


def messages_in(message: Message) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from messages_in(inner)


def mutate_message(rng: Random, root: Message) -> None:
    """Change one field, at any depth. A name from elsewhere in the file rewires an edge."""
    places = [(m, field, value) for m in messages_in(root) for field, value in m.ListFields()]
    if not places:
        return
    message, field, value = rng.choice(places)
    words = [
        word
        for _, other, held in places
        if other.type == field.type and other.type in (field.TYPE_STRING, field.TYPE_BYTES)
        for word in ([held] if isinstance(held, str | bytes) else held)
    ]
    if isinstance(value, Message) or rng.random() < 0.08:
        message.ClearField(field.name)
    elif isinstance(value, str | bytes | int | float):
        setattr(message, field.name, _scalar(rng, field, value, words))
    elif field.message_type or rng.random() < 0.3:
        chosen = rng.randrange(len(value))
        if rng.random() < 0.5:
            del value[chosen]
        else:
            value.extend([value[chosen]] * rng.choice([1, 1, 1, 2, 12, 70]))
    else:
        chosen = rng.randrange(len(value))
        value[chosen] = _scalar(rng, field, value[chosen], words)


def _scalar(rng: Random, field: FieldDescriptor, old: Any, words: list[Any]) -> Any:
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if isinstance(old, str | bytes):
        name = rng.choice(NAMES)
        return rng.choice(
            [*rng.choices(words, k=2), name if isinstance(old, str) else name.encode()]
        )
    if isinstance(old, float):
        return rng.choice(FLOATS)
    if field.type == field.TYPE_INT32:  # mostly element types
        return rng.randrange(-1, 30)
    return max(
        0 if field.type == field.TYPE_UINT64 else -(2**63), min(integer(rng, old), 2**63 - 1)
    )
