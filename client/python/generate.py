"""Writes the two files of kiln_client that follow from the protos, which git does not keep.

    protos.binpb   the descriptors, which any version of protobuf can load, unlike generated code
    _ops.py        a typed method for each op

Building a wheel runs this. It needs grpcio-tools, or else protoc on PATH and protobuf.
"""

import importlib.util
import keyword
import os
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool

HERE = Path(__file__).resolve().parent
PROTOS = HERE.parents[1] / "protos"
Field = descriptor_pb2.FieldDescriptorProto

# The ops whose first input is not x, or that have none.
MAIN_INPUTS = {"attention": "query", "quantized_batch_norm": "t"} | dict.fromkeys(
    ("constant", "full", "arange"), ""
)
SCALARS = {
    Field.TYPE_BOOL: "bool",
    Field.TYPE_DOUBLE: "float",
    Field.TYPE_FLOAT: "float",
    # A size expression may be just a number.
    Field.TYPE_STRING: "str | int",
}
OPTIONS = {
    "weights": "str | None = None",
    "version": "int | None = None",
    "outputs": "Sequence[str] | None = None",
    "id": 'str = ""',
    "traceparent": "str | None = None",
    "timeout": "float | None = None",
    "wait_for_ready": "bool = False",
}

HEADER = '''\
"""A method for each op. generate.py wrote this from the protos."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypedDict, TypeVar

from numpy.typing import ArrayLike

A = TypeVar("A", covariant=True)
'''

CLASS = """\
class Ops(Generic[A]):
    def _op(
        self,
        name: str,
        attributes: Mapping[str, object],
        tensors: Mapping[str, ArrayLike | None],
        **options: Any,
    ) -> A:
        raise NotImplementedError
"""


def compile_protos() -> Any:
    """The descriptors of kiln.v1, with their comments."""
    bundled = importlib.util.find_spec("grpc_tools") is not None
    protoc = [sys.executable, "-m", "grpc_tools.protoc"] if bundled else ["protoc"]
    sources = sorted(path.relative_to(PROTOS) for path in PROTOS.glob("kiln/v1/*.proto"))
    if not sources:
        sys.exit(f"there are no protos in {PROTOS}; build from a whole checkout of Kiln")
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "descriptors")
        flags = ["-I.", "--include_imports", "--include_source_info", f"-o{result}"]
        subprocess.run([*protoc, *flags, *sources], cwd=PROTOS, check=True)
        return descriptor_pb2.FileDescriptorSet.FromString(result.read_bytes())


def comments_of(file: Any) -> Iterator[tuple[str, str]]:
    """The comment above each message and field, by its full name."""
    for location in file.source_code_info.location:
        text = textwrap.dedent(location.leading_comments).strip()
        match list(location.path):
            case [4, message]:
                yield f"{file.package}.{file.message_type[message].name}", text
            case [4, message, 2, field]:
                parent = file.message_type[message]
                yield f"{file.package}.{parent.name}.{parent.field[field].name}", text


def is_repeated(field: Any) -> bool:
    # Protobuf 7 has only the first, and protobuf 5 only the second.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == 3)


class Writer:
    """The source of _ops.py."""

    def __init__(self, descriptors: Any) -> None:
        self.pool = descriptor_pool.DescriptorPool()
        self.comments: dict[str, str] = {}
        for file in descriptors.file:
            self.pool.AddSerializedFile(file.SerializeToString())
            self.comments.update(comments_of(file))
        # A TypedDict for each message that is an attribute's type.
        self.dictionaries: dict[str, str] = {}

    def annotation(self, field: Any) -> str:
        if field.enum_type:
            names = [each.name for each in field.enum_type.values]
            one = f"Literal{[name for name in names if not name.endswith('_UNSPECIFIED')]}"
        elif field.message_type:
            one = field.message_type.name
            keys = [
                f"    {key.name}: {self.annotation(key)}\n" for key in field.message_type.fields
            ]
            self.dictionaries[one] = f"class {one}(TypedDict, total=False):\n{''.join(keys)}"
        else:
            one = SCALARS.get(field.type, "int")
        return f"{one} | Sequence[{one}]" if is_repeated(field) else one

    def docstring(self, op: Any) -> str:
        lines = [self.comments.get(op.message_type.full_name) or f"Runs {op.name}.", ""]
        for field in op.message_type.fields:
            text = " ".join(self.comments.get(field.full_name, "").split())
            lines.append(textwrap.fill(f"{field.name}: {text}", 92, subsequent_indent="    "))
        lines += ["", "Other inputs go by name. The options are those of execute()."]
        text = "\n".join(lines).replace("\\", "\\\\").replace('"', '\\"').replace("\n\n\n", "\n\n")
        return f'"""{text}\n"""'

    def method(self, op: Any) -> str:
        main = MAIN_INPUTS.get(op.name, "x")
        attributes = {field.name: self.annotation(field) for field in op.message_type.fields}
        if attributes.get("bias") == "bool":
            # The name of a tensor too.
            attributes["bias"] += " | ArrayLike"
        parameters = [
            "self",
            *([f"{main}: ArrayLike"] if main else []),
            "*",
            *(f"{spelled(name)}: {kind} | None = None" for name, kind in attributes.items()),
            *(f"{name}: {rest}" for name, rest in OPTIONS.items()),
            "**tensors: ArrayLike | None",
        ]
        arguments = [
            repr(op.name),
            "{" + ", ".join(f"{name!r}: {spelled(name)}" for name in attributes) + "}",
            f"{{{main!r}: {main}, **tensors}}" if main else "tensors",
            *(f"{name}={name}" for name in OPTIONS),
        ]
        body = f"{self.docstring(op)}\nreturn self._op(\n{listed(arguments)})\n"
        return f"def {op.name}(\n{listed(parameters)}) -> A:\n{textwrap.indent(body, '    ')}"

    def source(self) -> str:
        ops = self.pool.FindMessageTypeByName("kiln.v1.Op").fields
        methods = [textwrap.indent(self.method(op), "    ") for op in ops]
        return "\n\n".join([HEADER, *self.dictionaries.values(), "\n".join([CLASS, *methods])])


def spelled(attribute: str) -> str:
    """Its parameter's name: `lambda` is a word of Python's, so it becomes `lambda_`."""
    return f"{attribute}_" if keyword.iskeyword(attribute) else attribute


def listed(items: list[str]) -> str:
    return "".join(f"    {item},\n" for item in items)


def write(name: str, content: bytes) -> None:
    """Leaves a file alone if it is up to date. Another process never sees a part of it."""
    path = HERE / "kiln_client" / name
    if not path.exists() or path.read_bytes() != content:
        draft = path.with_name(f".{name}.{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(path)


def main() -> None:
    descriptors = compile_protos()
    write("_ops.py", Writer(descriptors).source().encode())
    for file in descriptors.file:
        file.ClearField("source_code_info")
    write("protos.binpb", descriptors.SerializeToString())


if __name__ == "__main__":
    main()
