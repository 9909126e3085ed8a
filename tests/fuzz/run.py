"""Seeds the libFuzzer targets with files that it generates, and runs each: `make fuzz`."""

import io
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import gguf
import numpy as np
from onnx.backend.test.loader import load_model_tests

LONGEST_INPUT = 8192
ARRAYS = [
    np.arange(6, dtype="<f4").reshape(2, 3),
    np.asfortranarray(np.arange(24, dtype=">i2").reshape(2, 3, 4)),
    np.array(True),
    np.zeros((0, 3), np.float16),
]
# A size that is merely huge must come back as an error, not stop the fuzzer.
SANITIZER = "allocator_may_return_null=1:max_allocation_size_mb=32"
FLAGS = [f"-max_len={LONGEST_INPUT}", "-seed=1", "-timeout=60", "-malloc_limit_mb=1000000000"]


def saved(save, *arrays, **named):
    out = io.BytesIO()
    save(out, *arrays, **named)
    return out.getvalue()


def onnx_seeds():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = sorted(load_model_tests(kind="node"), key=lambda case: case.model.ByteSize())
    kinds = {
        frozenset(node.op_type for node in case.model.graph.node): case for case in cases[::-1]
    }
    return [case.model.SerializeToString() for case in kinds.values()]


def npy_seeds():
    archives = [saved(save, *ARRAYS[:2], x=ARRAYS[2]) for save in (np.savez, np.savez_compressed)]
    return archives + [saved(np.save, array) for array in ARRAYS]


def safetensors_seeds():
    entries = {
        "__metadata__": {"note": "é"},
        "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
        "b": {"dtype": "BOOL", "shape": [], "data_offsets": [24, 25]},
        "c": {"dtype": "BF16", "shape": [0, 2], "data_offsets": [25, 25]},
    }
    header = json.dumps(entries).encode()
    return [len(header).to_bytes(8, "little") + header + bytes(25)]


def gguf_seeds():
    with tempfile.TemporaryDirectory() as folder:
        return [write_smallest_gguf(Path(folder) / "seed", kind) for kind in ("gpt2", "llama")]


def write_smallest_gguf(path, tokenizer):
    writer = gguf.GGUFWriter(path, "llama")
    for key in ("block_count", "context_length", "attention.head_count"):
        writer.add_uint32(f"llama.{key}", 1)
    writer.add_embedding_length(32)
    writer.add_feed_forward_length(32)
    writer.add_tokenizer_model(tokenizer)
    writer.add_token_list(["<|im_start|>", "<|im_end|>", "a", "b", "ab", "Ġ", "▁a", "<0xC3>"])
    writer.add_token_types([3, 3, 1, 1, 1, 1, 4, 6])
    writer.add_token_scores([0.0] * 8)
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(0)
    writer.add_chat_template("<|im_start|>system\nab<|im_end|>")
    writer.add_tensor(
        "token_embd.weight", np.zeros((8, 18), "u1"), raw_dtype=gguf.GGMLQuantizationType.Q4_0
    )
    writer.add_tensor("output_norm.weight", np.zeros(32, "f2"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path.read_bytes()


READERS = {
    "onnx": ("fuzz_onnx", onnx_seeds),
    "gguf": ("fuzz_gguf", gguf_seeds),
    "npy": ("fuzz_arrays", npy_seeds),
    "safetensors": ("fuzz_arrays", safetensors_seeds),
}


def fuzz(build, seconds, reader):
    program, seeds = READERS[reader]
    corpus = build / "corpus" / reader
    if not corpus.exists():
        corpus.mkdir(parents=True)
        for number, seed in enumerate(seeds()):
            (corpus / f"seed-{number}").write_bytes(seed)
    flags = [*FLAGS, f"-max_total_time={seconds}", f"-artifact_prefix={build}/{reader}-"]
    done = subprocess.run(
        [build / program, *flags, corpus],
        env={**os.environ, "ASAN_OPTIONS": SANITIZER},
        capture_output=True,
        text=True,
        errors="replace",
    )
    lines = [line for line in done.stderr.splitlines() if "failed to allocate" not in line]
    print(f"{reader}:", "\n".join(lines[-60:] if done.returncode else lines[-1:]))
    return done.returncode


if __name__ == "__main__":
    build, seconds, *readers = sys.argv[1:]
    sys.exit(max(fuzz(Path(build), seconds, reader) for reader in readers or READERS))
