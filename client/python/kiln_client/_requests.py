"""The requests that run an op or a model, and the methods that every client makes them with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, Generic, TypeVar, cast

import numpy as np
from google.protobuf import text_format
from numpy.typing import ArrayLike

from . import _wire
from ._errors import InvalidArgumentError, warn
from ._models import TensorInfo, tensor_infos
from ._ops import Ops
from ._tensors import DTYPES, FP32, Array, DType, Input, Result, decode_result

DESCRIBE = "/kiln.v1.Models/Describe"

# An op's only output. Several outputs come as a Result, and a signature cannot tell which it will
# be.
OpOutput = Array | Any
# In protobuf's text format, or as {"layer_norm": {"epsilon": 1e-6}}.
Op = str | Mapping[str, Mapping[str, Any]]
Tensors = Mapping[str, ArrayLike | None]

# The inputs that are not floats, by op. The kiln command has the same list.
_CODES = dict.fromkeys(("t", "m", "v", "beta", "gamma"), "UINT8")
_USUAL_TYPES = {
    "quantized_batch_norm": _CODES,
    "dequantize": {"x": "UINT8"},
    "embedding": {"x": "INT64"},
    "positions": {"x": "INT64"},
}


def _usual_type(op: str, name: str) -> DType:
    if name.startswith("mask") or op.startswith("bool_"):
        return DTYPES["BOOL"]
    if name in ("lengths", "starts", "indices") or op.startswith(("bitwise_", "int_")):
        return DTYPES["INT64"]
    return DTYPES[_USUAL_TYPES.get(op, {}).get(name, "FP32")]


def _unknown(name: str, kind: str, message: Any) -> InvalidArgumentError:
    names = list(message.DESCRIPTOR.fields_by_name.keys())
    nearest = "".join(f"; did you mean {each!r}?" for each in get_close_matches(name, names, 1))
    return InvalidArgumentError(
        f"{name!r} is not {kind}{nearest or '; there are: ' + (', '.join(names) or 'none')}"
    )


def _set_attribute(message: Any, op: str, name: str, value: Any) -> None:
    if name not in message.DESCRIPTOR.fields_by_name:
        raise _unknown(name, f"an attribute of {op}", message)
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, int | float | str) and hasattr(getattr(message, name), "extend"):
        value = [value]
    field = message.DESCRIPTOR.fields_by_name[name]
    if field.type == field.TYPE_STRING:
        # A size expression, which may be just a number.
        value = (
            list(map(str, value))
            if isinstance(value, Sequence) and not isinstance(value, str)
            else str(value)
        )
    try:
        message.MergeFrom(type(message)(**{name: value}))
    except (TypeError, ValueError) as error:
        raise InvalidArgumentError(f"{op}: {name} cannot be {value!r}: {error}") from None


def set_op(target: Any, op: Op) -> None:
    """Fills in the kiln.v1.Op `target`."""
    if isinstance(op, str) and not op.isidentifier():
        try:
            text_format.Parse(op, target)
        except text_format.ParseError as error:
            raise InvalidArgumentError(f"the op cannot be read: {error}") from None
        return
    kinds: Mapping[str, Mapping[str, Any]] = {op: {}} if isinstance(op, str) else op
    if len(kinds) != 1:
        raise InvalidArgumentError(f"expected one op, but got {len(kinds)}")
    for kind, attributes in kinds.items():
        if kind not in target.DESCRIPTOR.fields_by_name:
            raise _unknown(kind, "an op", target)
        message = getattr(target, kind)
        message.SetInParent()
        for name, value in attributes.items():
            if value is not None:
                _set_attribute(message, kind, name, value)


def named_inputs(inputs: Tensors | None, by_keyword: Tensors) -> list[Input]:
    """None stands for an input that is left out."""
    if not isinstance(inputs, Mapping | None):
        raise InvalidArgumentError("give the tensors by name, as x=x, or in a mapping")
    pairs = [*(inputs or {}).items(), *by_keyword.items()]
    return [Input(name, value) for name, value in pairs if value is not None]


@dataclass
class Request:
    # "Execute" or "Infer".
    method: str
    # The message without its tensors.
    header: Any
    inputs: list[Input]
    traceparent: str | None
    timeout: float | None
    wait_for_ready: bool
    # Whether the caller gets a lone output as an array.
    unwrap: bool = False

    @property
    def path(self) -> str:
        return f"/kiln.v1.Inference/{self.method}"

    def question(self) -> bytes | None:
        """A DescribeRequest, if an input's type or name must be looked up in the model."""
        if self.method != "Infer" or not any(each.loose or not each.name for each in self.inputs):
            return None
        version = self.header.version if self.header.HasField("version") else None
        request = _wire.message_class("DescribeRequest")(model=self.header.model, version=version)
        return bytes(request.SerializeToString())

    def _declared_inputs(self, description: Any) -> dict[str, TensorInfo]:
        """Those of the signature that the server will run or, if none fits, those of all."""
        signatures = [description, *description.other_signatures]
        inputs = [tensor_infos(signature.inputs) for signature in signatures]
        known = {name: info for each in inputs for name, info in each.items()}
        sent = {each.name for each in self.inputs} & known.keys()
        for signature, taken in zip(signatures, inputs, strict=True):
            outputs = {each.name for each in signature.outputs}
            if outputs.issuperset(self.header.outputs) and sent <= taken.keys():
                return taken
        return known

    def _types(self, answer: bytes | None) -> list[DType]:
        if self.method == "Execute":
            op = self.header.op.WhichOneof("kind")
            return [_usual_type(op, each.name) for each in self.inputs]
        declared = {}
        if answer is not None:
            response = _wire.message_class("DescribeResponse").FromString(answer)
            declared = self._declared_inputs(response)
        # A model that has no inputs has no graph, which the server will say.
        if declared and self.inputs and not self.inputs[0].name:
            others = [each.name for each in self.inputs]
            left = [name for name in declared if name not in others]
            left = [name for name in left if not declared[name].fallback] or left
            if len(left) != 1:
                raise InvalidArgumentError(
                    f"name the inputs of {self.header.model}, which are: {', '.join(declared)}"
                )
            self.inputs[0].name = left[0]
        return [
            declared[each.name].dtype if each.name in declared else FP32 for each in self.inputs
        ]

    def encode(self, answer: bytes | None) -> _wire.Pieces:
        """`answer` is the reply to question()."""
        number = _wire.field_number(f"{self.method}Request", "inputs")
        pieces = [self.header.SerializeToString()]
        for each, dtype in zip(self.inputs, self._types(answer), strict=True):
            pieces += _wire.delimited(number, each.encode(dtype))
        return pieces

    def decode(self, reply: bytes | memoryview) -> Result | Array:
        result = decode_result(reply)
        if not self.unwrap:
            return result
        for warning in result.warnings:
            warn(warning)
        return next(iter(result.values())) if len(result) == 1 else result


def _header(method: str, outputs: Sequence[str] | None, **fields: object) -> Any:
    wanted = [outputs] if isinstance(outputs, str) else outputs
    return _wire.message_class(f"{method}Request")(outputs=wanted, **fields)


def _execute(
    op: Op,
    inputs: list[Input],
    weights: str | None,
    version: int | None,
    outputs: Sequence[str] | None,
    id: str,
    traceparent: str | None,
    timeout: float | None,
    wait_for_ready: bool,
) -> Request:
    header = _header("Execute", outputs, id=id)
    set_op(header.op, op)
    if weights is not None:
        if not isinstance(weights, str):
            raise InvalidArgumentError('weights is "MODEL:PATH"; send a tensor by its own name')
        header.weights.model, _, header.weights.path = weights.partition(":")
        if not header.weights.model or not header.weights.path:
            raise InvalidArgumentError(
                f'weights is "MODEL:PATH", or "MODEL:." for the root, but got {weights!r}'
            )
        if version is not None:
            header.weights.version = version
    elif version is not None:
        raise InvalidArgumentError("a version was given, but no hosted weights")
    return Request("Execute", header, inputs, traceparent, timeout, wait_for_ready)


A = TypeVar("A", covariant=True)
R = TypeVar("R", covariant=True)


class Caller(Ops[A], Generic[A, R]):
    """A and R are the types returned for an OpOutput and a Result: plain, or to be waited for."""

    def _run(self, request: Request) -> object:
        raise NotImplementedError

    def execute(
        self,
        op: Op,
        inputs: Tensors | None = None,
        /,
        *,
        weights: str | None = None,
        version: int | None = None,
        outputs: Sequence[str] | None = None,
        id: str = "",
        traceparent: str | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
        **tensors: ArrayLike | None,
    ) -> R:
        """Runs one op, such as "layer_norm { epsilon: 1e-6 }" or {"layer_norm": {"epsilon": 1e-6}}.

        weights: "MODEL:PATH", where the op finds its weights. Default: among the tensors.
        version: Of those weights. Default: the newest.
        outputs: The outputs wanted, in this order. Default: all.
        id: Returned in the result, and shown in the server's log.
        traceparent: The W3C header of the caller's trace, which that log shows too.
        timeout: Seconds, retries included. Default: the client's.
        wait_for_ready: Whether to wait for a server that cannot be reached, instead of failing.
        """
        given = named_inputs(inputs, tensors)
        request = _execute(
            op, given, weights, version, outputs, id, traceparent, timeout, wait_for_ready
        )
        return cast(R, self._run(request))

    def infer(
        self,
        model: str,
        inputs: Tensors | ArrayLike | None = None,
        /,
        *,
        version: int | None = None,
        outputs: Sequence[str] | None = None,
        id: str = "",
        traceparent: str | None = None,
        timeout: float | None = None,
        wait_for_ready: bool = False,
        **tensors: ArrayLike | None,
    ) -> R:
        """Runs a model's graph on tensors by name, or on the only input that it needs.

        The options are those of execute(). Python's numbers and float64 take the type that the
        model declares. Finding that, or an input's name, takes a call of its own.

        Of a model's several signatures, the first runs that has all of `outputs` and takes every
        input that is named.
        """
        if inputs is None or isinstance(inputs, Mapping):
            given = named_inputs(inputs, tensors)
        else:
            given = named_inputs({"": inputs}, tensors)
        header = _header("Infer", outputs, id=id, model=model, version=version)
        request = Request("Infer", header, given, traceparent, timeout, wait_for_ready)
        return cast(R, self._run(request))

    def _op(self, name: str, attributes: Mapping[str, Any], tensors: Tensors, **options: Any) -> A:
        bias = attributes.get("bias")
        # For every op but `shrink`, it is also the name of a tensor.
        if bias is not None and name != "shrink" and not isinstance(bias, bool | np.bool_):
            attributes, tensors = {**attributes, "bias": None}, {**tensors, "bias": bias}
        request = _execute({name: attributes}, named_inputs(tensors, {}), **options)
        request.unwrap = True
        return cast(A, self._run(request))
