"""The tensor API of libtenter.so through ctypes, with signatures and structs read from its headers.

`tn.add(a, b)` is tn_add. A context argument is left out. A list stands for a tn_shape, tn_axes or
tn_list, keywords for a struct of options, and a NumPy dtype for a tn_dtype.
"""

import ctypes
import os
import re
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent.parent
BUILD = Path(os.environ.get("TENTER_BUILD", ROOT / "build"))

# In the order of tn_dtype. NumPy has no bf16.
DTYPES = ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "V2", "f4", "f8")
DTYPES = [np.dtype(name) for name in DTYPES]
BF16 = "V2"
MAX_RANK = 10
END = 2**63 - 1

NUMBERS = {
    "void": None,
    "bool": ctypes.c_bool,
    "double": ctypes.c_double,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
}
CALL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, *[ctypes.POINTER(ctypes.c_void_p)] * 2)


def header(*names):
    text = "".join((ROOT / "include" / "tenter" / f"{name}.h").read_text() for name in names)
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def declarations(text):
    """{name: [result, parameters...]}, without the prefix."""
    found = re.findall(r"TN_API ([\w ]+?[ *]+)tn_(\w+)\((.*?)\);", text, flags=re.DOTALL)
    return {
        name: [part.strip() for part in [result, *parameters.split(",")] if part != "void"]
        for result, name, parameters in found
    }


class Failure(Exception):
    pass


class Library:
    """One context at a time, from `open` to `close`. `called` collects the functions used."""

    def __init__(self):
        text = header("array", "context", "tensor", "transform", "jit", "ops")
        self.declared = declarations(text)
        self.structs = {}
        for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text, flags=re.DOTALL):
            fields = [field for line in body.split(";")[:-1] for field in self._fields(line)]
            self.structs[name] = type(name, (ctypes.Structure,), {"_fields_": fields})
        self.called = set()
        self.context = self._handle = None

    def _type(self, declaration):
        if "*" in declaration:
            return (
                ctypes.c_char_p if re.match(r"const char \*\w*$", declaration) else ctypes.c_void_p
            )
        name = declaration.split()[0]
        return self.structs.get(name) or NUMBERS.get(name, ctypes.c_int)

    def _fields(self, line):
        if "(*call)" in line:
            return [("call", CALL)]
        names = re.findall(r"(\w+)(?:\[(\w+)\])?(?:,|$)", line)
        kind = self._type(line.strip())
        lengths = {"3": 3, "TN_MAX_RANK": MAX_RANK}
        return [(name, kind * lengths[length] if length else kind) for name, length in names]

    def open(self, device):
        self._handle = self._handle or ctypes.CDLL(str(BUILD / "libtenter.so"))
        self.context = self.context_create()
        self.check(self.set_option("device", device))
        self.check(self.set_option("check-ir", "on"))

    def close(self):
        self.context_free()

    def _convert(self, value, kind):
        name = kind.__name__
        if isinstance(value, kind):
            return value
        if name == "tn_shape":
            return kind(len(value), (ctypes.c_int64 * MAX_RANK)(*value))
        if name == "tn_axes":
            axes = [axis for axis in value if axis != "keep"]
            return kind(len(axes), "keep" in value, (ctypes.c_int * MAX_RANK)(*axes))
        if name == "tn_list":
            items = pointers(value)
            result = kind(ctypes.addressof(items), len(value))
            result.owned = items
            return result
        if isinstance(value, dict):
            kinds = dict(kind._fields_)
            return kind(**{key: self._convert(item, kinds[key]) for key, item in value.items()})
        if issubclass(kind, ctypes.Array):
            return kind(*value)
        if kind is ctypes.c_char_p:
            return value.encode()
        return DTYPES.index(np.dtype(value)) if isinstance(value, str | np.dtype) else value

    def __getattr__(self, name):
        name = name.removesuffix("_")
        result, *parameters = self.declared[name]
        function = getattr(self._handle, f"tn_{name}")
        function.restype = self._type(result)
        function.argtypes = kinds = [self._type(parameter) for parameter in parameters]

        def call(*arguments, **options):
            self.called.add(name)
            if parameters and "tn_context *" in parameters[0]:
                arguments = (self.context, *arguments)
            if len(arguments) < len(kinds):
                arguments = (*arguments, options)
            return function(*(self._convert(*pair) for pair in zip(arguments, kinds, strict=True)))

        return call

    def check(self, status):
        if status != 0:
            raise Failure(self.error_message().decode())

    def tensor(self, array):
        array = np.array(array, order="C")
        shape = (ctypes.c_int64 * MAX_RANK)(*array.shape)
        view = self.structs["tn_array"](
            DTYPES.index(array.dtype), array.ndim, ctypes.addressof(shape), array.ctypes.data
        )
        return self.from_array(ctypes.addressof(view))

    def array(self, tensor):
        shape = self.shape_of(tensor)
        array = np.empty(shape.dims[: shape.rank], DTYPES[self.dtype_of(tensor)])
        self.check(self.read(tensor, array.ctypes.data, array.nbytes))
        return array

    def function(self, body, input_count, output_count):
        """A tn_function, for a body that takes tensors and returns a list of them."""

        def call(_, inputs, outputs):
            for i, output in enumerate(body(*inputs[:input_count])):
                outputs[i] = output

        return self.structs["tn_function"](CALL(call), None, input_count, output_count)

    # The transformations, with respect to all the inputs. Failures travel in the results.

    def gradients(self, loss, inputs):
        results = pointers([None] * len(inputs))
        self.grad(self.function(lambda *xs: [loss(*xs)], len(inputs), 1), inputs, [], results)
        return list(results)

    def change(self, body, inputs, tangents):
        results = pointers([None])
        function = self.function(lambda *xs: [body(*xs)], len(inputs), 1)
        self.jvp(function, inputs, [], tangents, None, results)
        return results[0]

    def mapped(self, body, inputs, output_count):
        results = pointers([None] * output_count)
        self.vmap(self.function(body, len(inputs), output_count), inputs, {}, results)
        return list(results)


def pointers(items):
    return (ctypes.c_void_p * len(items))(*items)


tn = Library()
