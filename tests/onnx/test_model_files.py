"""How tensors are stored, external data, and files that are not models."""

import numpy as np
import onnx
import pytest
from builder import Builder, check
from onnx import TensorProto, helper

REFERENCE = ("--device", "reference")


def test_tensors_in_typed_fields(tenter, device):
    m = Builder()
    names = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
    arrays = [np.array([0, 1, -2]).astype(name) for name in names.split()]
    for array in arrays:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        m.output(m.Constant(value=helper.make_tensor("", element, [3], array, raw=False)))
    check(tenter, device, m, arrays)


def test_any_byte_but_zero_is_true(tenter, device):
    m = Builder()
    flags = helper.make_tensor("", TensorProto.BOOL, [3], b"\x00\x02\xff", raw=True)
    m.output(m.And(m.Constant(value=flags), m.input([True] * 3)))
    check(tenter, device, m, [[False, True, True]])


def test_listed_initialisers_and_stale_shapes_are_ignored(tenter):
    m = Builder()
    weights = m.name_of([1.0, 2.0])
    total = m.Add(m.input([3.0, 4.0]), weights)
    model = m.output(m.Neg(total)).model()
    model.graph.input.insert(0, helper.make_tensor_value_info(weights, TensorProto.FLOAT, [2]))
    model.graph.value_info.append(helper.make_tensor_value_info(total, TensorProto.INT8, [7, 7]))
    assert tenter.run(model, m.feeds, *REFERENCE)[0].tolist() == [-4, -6]


def test_unnamed_axes_are_independent(tenter):
    m = Builder()
    check(tenter, "reference", m.output(m.Transpose(m.random(2, 3, 4, dims=[None, "?", "?"]))))


def test_axes_that_share_a_name_can_be_set_apart(tenter):
    m = Builder()
    texts, pictures = m.random(3, 4, dims=["batch", 4]), m.random(2, 4, dims=["batch", 4])
    model = m.output(m.Gemm(texts, pictures, transB=1)).model()
    assert f'a range for "{pictures}_0"' in tenter.refusal(model, m.feeds, *REFERENCE)
    for apart in ([pictures], [texts, pictures]):
        dims = ",".join(f"{name}_0=1:8" for name in apart)
        (scores,) = tenter.run(model, m.feeds, *REFERENCE, "--dim", dims)
        np.testing.assert_allclose(scores, m.feeds[texts] @ m.feeds[pictures].T, atol=1e-6)


def external_model(folder, location="weights.bin", **entries):
    """A model that gives four floats of external data, plus an input of zero."""
    m = Builder()
    tensor = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4])
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    m.initializers.append(tensor)
    m.output(m.Add(m.input(0.0), "w"))
    folder.mkdir(exist_ok=True)
    (folder / "model.onnx").write_bytes(m.model().SerializeToString())
    return folder / "model.onnx", m.feeds


@pytest.mark.parametrize("loading", ["map", "copy"])
def test_external_data_at_an_odd_offset(tenter, device, tmp_path, loading):
    model, feeds = external_model(tmp_path / "a model", offset=3, length=16)
    (model.parent / "weights.bin").write_bytes(b"xyz" + np.float32([1, 2, 3, 4]).tobytes())
    [result] = tenter.run(model, feeds, "--device", device, "--weights", loading)
    assert result.tolist() == [1, 2, 3, 4]


def test_external_data_through_links(tenter, tmp_path):
    model, feeds = external_model(tmp_path / "blobs")
    (model.parent / "weights.bin").write_bytes(np.full(4, 1, np.float32).tobytes())
    (model.parent / "a1b2").write_bytes(np.full(4, 2, np.float32).tobytes())
    link = tmp_path / "snapshot" / "model.onnx"
    link.parent.mkdir()
    link.symlink_to("../blobs/model.onnx")
    assert tenter.run(link, feeds, *REFERENCE)[0].tolist() == [1] * 4
    (link.parent / "weights.bin").symlink_to("../blobs/a1b2")
    assert tenter.run(link, feeds, *REFERENCE)[0].tolist() == [2] * 4


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"location": "lost.bin"}, 'external data file "lost.bin": No such file'),
        ({"location": "../model/weights.bin"}, "must be in the model's folder"),
        ({"location": "{folder}/weights.bin"}, "must be in the model's folder"),
        ({"location": "pointer.bin"}, "Git LFS pointer"),
        ({"offset": 1}, '"weights.bin" is cut short: it has 16 bytes'),
        ({"offset": 2**64 - 8}, "is cut short"),
        ({"offset": -1}, "not a number"),
        ({"length": 8}, "holds 8 bytes, but its shape and type need 16"),
    ],
)
def test_faulty_external_data(tenter, tmp_path, entries, message):
    folder = tmp_path / "model"
    entries = {key: str(value).format(folder=folder) for key, value in entries.items()}
    model, feeds = external_model(folder, **entries)
    (folder / "weights.bin").write_bytes(bytes(16))
    (folder / "pointer.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert message in tenter.refusal(model, feeds, *REFERENCE)


def small_model():
    m = Builder()
    return m.output(m.MatMul(m.random(2, 8), m.values(8, 8))).model().SerializeToString()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (small_model()[:200], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html></html>", "HTML page"),
        (b"PK\x03\x04" + bytes(40), "PyTorch checkpoint"),
        (b'\x08\0\0\0\0\0\0\0{"a":{}}', "safetensors"),
        (b"\xff" * 64, "not an ONNX model"),
        (onnx.numpy_helper.from_array(np.zeros(3)).SerializeToString(), "not an ONNX model"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_are_not_models(tenter, tmp_path, content, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    said = tenter.message_of("inspect", path)
    assert said.startswith(f"tenter: {path}: ")
    assert message in said


def test_paths_that_are_not_files(tenter, tmp_path):
    assert "No such file" in tenter.message_of("inspect", tmp_path / "lost.onnx")
    assert "is a directory" in tenter.message_of("inspect", tmp_path)


def test_too_many_nodes_are_refused(tenter, tmp_path):
    nodes = b"\x0a\x00" * (2**20 + 1)
    length = bytes([len(nodes) >> shift & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21)])
    (tmp_path / "many.onnx").write_bytes(b"\x3a" + length + nodes)
    assert "at most 1048576 nodes" in tenter.message_of("inspect", tmp_path / "many.onnx")


def test_a_row_beyond_2_gb_of_external_data(tenter, device, tmp_path):
    """The file is sparse. Its folder has a space and an accent in its name."""
    rows, width, row = 262144, 8960, 239674
    folder = tmp_path / "mon modèle"
    folder.mkdir()
    wanted = np.arange(width).astype(np.uint8)
    with (folder / "poids é.bin").open("wb") as file:
        file.truncate(rows * width)
        file.seek(row * width)
        file.write(wanted.tobytes())
    table = TensorProto(name="table", data_type=TensorProto.UINT8, dims=[rows, width])
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="poids é.bin")
    m = Builder()
    m.initializers.append(table)
    m.output(m.Gather("table", m.input(row)))
    (folder / "model.onnx").write_bytes(m.model().SerializeToString())
    np.testing.assert_equal(
        tenter.run(folder / "model.onnx", m.feeds, "--device", device), [wanted]
    )
