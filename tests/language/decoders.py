"""Tiny language models as exporters spell them, and what ONNX Runtime makes of them."""

import json

import numpy as np
import onnx
import onnx.parser
import onnxruntime
from onnx import numpy_helper

from tests.sample_models import normal

VOCABULARY, HEADS, SHARED, HEAD, LAYERS, POSITIONS = 96, 4, 2, 16, 2, 80
WIDTH = HEADS * HEAD
SPELLINGS = ["Concat", "Attention", "GroupQueryAttention"]

_CONSTANTS = {
    "zero": 0,
    "one": 1,
    "axis1": [1],
    "axis2": [2],
    "axes12": [1, 2],
    "heads": [0, 0, -1, HEAD],
    "joined": [0, 0, WIDTH],
    "repeated": [0, HEADS, -1, HEAD],
    "repeats": [1, 1, HEADS // SHARED, 1, 1],
}


def _attention(spelling, n, q, k, v, past, present, mask="is_seen"):
    """The lines that make `mixed{n}` of three projections."""
    pasts, presents = (
        ", ".join(f'"{x}.{part}"' for part in ("key", "value")) for x in (past, present)
    )
    if spelling == "GroupQueryAttention":
        return f"""mixed{n}, {presents} = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = {SHARED}>({q}, {k}, {v}, {pasts}, last, total32)"""
    if spelling == "Attention":
        return f"""mixed{n}, {presents} = Attention
            <q_num_heads = {HEADS}, kv_num_heads = {SHARED}>({q}, {k}, {v}, {mask}, {pasts})"""
    lines = [_split(f"{name}{n}", x) for name, x in {"qh": q, "keyh": k, "valueh": v}.items()]
    for part in "key", "value":
        lines.append(f'"{present}.{part}" = Concat<axis = 2>("{past}.{part}", {part}h{n})')
    return "\n".join([*lines, _mixing(n, present, mask)])


def _split(name, x):
    return f"{name}_ = Reshape({x}, heads) {name} = Transpose<perm = [0, 2, 1, 3]>({name}_)"


def _mixing(n, cache, mask):
    repeating = [
        f"""{x}u{n} = Unsqueeze("{cache}.{x}", axis2) {x}e{n} = Expand({x}u{n}, repeats)
        {x}r{n} = Reshape({x}e{n}, repeated)"""
        for x in ("key", "value")
    ]
    return f"""{" ".join(repeating)}
        kt{n} = Transpose<perm = [0, 1, 3, 2]>(keyr{n})
        ks{n} = Mul(kt{n}, quarter)
        scores{n} = MatMul(qh{n}, ks{n})
        masked{n} = Where({mask}, scores{n}, lowest)
        chances{n} = Softmax(masked{n})
        sums{n} = MatMul(chances{n}, valuer{n})
        turned{n} = Transpose<perm = [0, 2, 1, 3]>(sums{n})
        mixed{n} = Reshape(turned{n}, joined)"""


def _layer(n, spelling, past, present, mask="is_seen", between=""):
    return f"""q{n} = MatMul(x{n}, wq{n}) k{n} = MatMul(x{n}, wk{n}) v{n} = MatMul(x{n}, wv{n})
        {_attention(spelling, n, f"q{n}", f"k{n}", f"v{n}", past, present, mask)}
        {between or f"both{n} = Identity(mixed{n})"}
        o{n} = MatMul(both{n}, wo{n}) t{n} = Tanh(o{n}) x{n + 1} = Add(x{n}, t{n})"""


_EMBEDDING = """words = Gather(table, input_ids) places = Gather(places_table, position_ids)
    x0 = Add(words, places)"""
_CAUSAL = """keys = Range(zero, total, one) queries = Unsqueeze(position_ids, axes13)
    is_earlier = LessOrEqual(keys, queries)"""


def _model(graph):
    imports = '["" : 23, "com.microsoft" : 1]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> {graph}")
    table = normal(VOCABULARY, WIDTH)
    weights = {"table": table, "head": table.T.copy(), "places_table": normal(POSITIONS, WIDTH)}
    widths = {"wq": WIDTH, "wk": SHARED * HEAD, "wv": SHARED * HEAD, "wo": WIDTH}
    widths |= {f"{name}c": width for name, width in widths.items()}
    for n in range(LAYERS):
        for seed, (name, width) in enumerate(widths.items()):
            weights[f"{name}{n}"] = normal(WIDTH, width, seed=10 * n + seed + 1) / 8
    weights |= {"quarter": np.float32(0.25), "lowest": np.finfo(np.float32).min, "yes": True}
    weights |= _CONSTANTS | {"axes13": [1, 3], "axis0": [0]}
    used = set(graph.replace("(", " ").replace(")", " ").replace(",", " ").split())
    arrays = ((name, np.asarray(x)) for name, x in weights.items() if name in used)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays)
    return model


def _declared(stem, length, sides=("",)):
    return ", ".join(
        f'float[batch_size, {SHARED}, {length}, {HEAD}] "{stem}.{n}{side}.{part}"'
        for n in range(LAYERS)
        for side in sides
        for part in ("key", "value")
    )


def decoder(spelling="Concat"):
    """Its embedding is also its last layer, and is stored twice."""
    layers = (_layer(n, spelling, f"past_key_values.{n}", f"present.{n}") for n in range(LAYERS))
    return _model(f"""chat (int64[batch_size, sequence_length] input_ids,
        int64[batch_size, total_length] attention_mask,
        int64[batch_size, sequence_length] position_ids, {_declared("past_key_values", "past")})
        => (float[batch_size, sequence_length, {VOCABULARY}] logits, {_declared("present", "?")}) {{
        {_EMBEDDING}
        sizes = Shape(attention_mask) total = Gather(sizes, one) total32 = Cast<to = 6>(total)
        count = ReduceSum<keepdims = 0>(attention_mask, axis1) less = Sub(count, one)
        last = Cast<to = 6>(less)
        {_CAUSAL}
        is_real = Cast<to = 9>(attention_mask) is_kept = Unsqueeze(is_real, axes12)
        is_seen = And(is_earlier, is_kept)
        {" ".join(layers)}
        logits = MatMul(x{LAYERS}, head)
    }}""")


def logits_of(model, tokens):
    """For every position, from ONNX Runtime with no past."""
    batch, count = tokens.shape
    given = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    given["position_ids"] = np.tile(np.arange(count), (batch, 1))
    return _run(model, given, batch)


def _run(model, given, batch=1):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    empty = np.zeros((batch, SHARED, 0, HEAD), np.float32)
    return session.run(None, {x.name: given.get(x.name, empty) for x in session.get_inputs()})[0]


def encoder(reads_tokens):
    """Of tokens, as a translator's; or of twenty frames, as a transcriber's."""
    result = f"(float[batch_size, ?, {WIDTH}] last_hidden_state)"
    if not reads_tokens:
        return _model(f"""ears (float[batch_size, 20, {WIDTH}] input_features) => {result} {{
            sums = MatMul(input_features, wo1) last_hidden_state = Tanh(sums) }}""")
    shape = "[batch_size, encoder_sequence_length]"
    return _model(f"""eyes (int64{shape} input_ids, int64{shape} attention_mask) => {result} {{
        words = Gather(table, input_ids) ones = Cast<to = 1>(attention_mask)
        column = Unsqueeze(ones, axis2) last_hidden_state = Mul(words, column) }}""")


def merged_decoder(is_causal=True):
    """One If. With a past, the presents of the attention to the encoder are empty."""
    sides = ".decoder", ".encoder"
    names = [f"{n}{side}.{x}" for n in range(LAYERS) for side in sides for x in ("key", "value")]

    def branch(has_past):
        lines = [
            f"""held = Shape("past_key_values.0.decoder.key") before = Gather(held, two)
            sizes = Shape(input_ids) count = Gather(sizes, one) total = Add(before, count)
            run = Range(before, total, one) position_ids = Unsqueeze(run, axis0)
            {_EMBEDDING} {_CAUSAL}"""
        ]
        for n in range(LAYERS):
            cache = f"past_key_values.{n}.encoder" if has_past else f"own.{n}.encoder"
            cross = [f"c{n} = MatMul(mixed{n}, wqc{n})", _split(f"qhc{n}", f"c{n}")]
            for part in "key", "value":
                own = f'"own.{n}.encoder.{part}"'
                cross += (
                    [f"{own} = Constant<value = float[0, {SHARED}, 1, {HEAD}] {{}}>()"]
                    if has_past
                    else [
                        f"{part}p{n} = MatMul(encoder_hidden_states, w{part[0]}c{n})",
                        f"{_split(f'{part}s{n}', f'{part}p{n}')} {own} = Identity({part}s{n})",
                    ]
                )
            cross += [_mixing(f"c{n}", cache, "yes"), f"both{n} = Add(mixed{n}, mixedc{n})"]
            mask = "is_earlier" if is_causal or not has_past else "yes"
            caches = f"past_key_values.{n}.decoder", f"own.{n}.decoder"
            lines.append(_layer(n, "Concat", *caches, mask, "\n".join(cross)))
        results = ", ".join(f'float[] "own.{name}"' for name in names)
        return f"""branch () => (float[] scores, {results}) {{
            {" ".join(lines)} scores = MatMul(x{LAYERS}, head) }}"""

    return _model(f"""mouth (int64[batch_size, decoder_sequence_length] input_ids,
        float[batch_size, encoder_sequence_length, {WIDTH}] encoder_hidden_states,
        {_declared("past_key_values", "past", sides[:1])},
        {_declared("past_key_values", "encoder_sequence_length", sides[1:])},
        bool[1] use_cache_branch)
        => (float[batch_size, ?, {VOCABULARY}] logits, {_declared("present", "?", sides)}) {{
        two = Constant<value_int = 2>()
        logits, {", ".join(f'"present.{name}"' for name in names)} = If
            <then_branch = {branch(True)}, else_branch = {branch(False)}>(use_cache_branch)
    }}""")


def decoded_logits(source, tokens):
    """From ONNX Runtime, through the branch that has no past."""
    masks = {"attention_mask": np.ones_like(x) for x in source.values()}  # noqa: B035
    encoded = _run(encoder("input_ids" in source), source | masks)
    given = {"input_ids": tokens, "encoder_hidden_states": encoded}
    return _run(merged_decoder(), given | {"use_cache_branch": np.array([False])})


def tokens(count, batch=1, seed=0):
    return np.random.default_rng(seed).integers(3, VOCABULARY, (batch, count))


WORDS = ["<unk>", "<end>", "<user>", *(f"w{number}" for number in range(3, VOCABULARY))]


def write_folder(folder, kind="chat", **settings):
    """As optimum does, with a tokenizer of whole words. The kind may be "text" or "speech" too."""
    folder.mkdir(exist_ok=True)
    if kind == "chat":
        onnx.save(decoder(), folder / "model.onnx")
    else:
        onnx.save(encoder(kind == "text"), folder / "encoder_model.onnx")
        onnx.save(merged_decoder(), folder / "decoder_model_merged.onnx")
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "version": "1.0",
        "added_tokens": [
            {"id": at, "content": WORDS[at], "special": True} | flags for at in (1, 2)
        ],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {
            "type": "WordLevel",
            "vocab": {word: at for at, word in enumerate(WORDS)},
            "unk_token": WORDS[0],
        },
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    (folder / "config.json").write_text(json.dumps({"decoder_start_token_id": 2}))
    return folder
