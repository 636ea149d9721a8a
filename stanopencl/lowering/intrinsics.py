"""Lowers the intrinsics of library code (see docs/library.md) and failure messages."""

from collections.abc import Sequence

from stanopencl.frontend import tree
from stanopencl.frontend.types import INT, REAL
from stanopencl.ir.expressions import FALSE, TRUE, Expr, apply_operator, make_constant
from stanopencl.library.catalogue import get_library_overloads
from stanopencl.lowering.callbacks import CALLBACK_INTRINSICS
from stanopencl.lowering.context import Context
from stanopencl.lowering.dense import DENSE_INTRINSICS
from stanopencl.lowering.inlining import inline_library_call
from stanopencl.lowering.values import (
    Closure,
    Indices,
    Tensor,
    Value,
    as_tensor,
    get_leaves,
    has_autodiff_type,
    make_scalar,
)


def lower_intrinsic(
    context: Context, call: tree.Call, arguments: Sequence[Value | str]
) -> Value | None:
    """Lower `call`, or return None if it is not an intrinsic."""
    if call.name in DENSE_INTRINSICS:
        return DENSE_INTRINSICS[call.name](context, *arguments)
    if call.name in CALLBACK_INTRINSICS:
        return CALLBACK_INTRINSICS[call.name](context, *arguments)
    if call.name == "raw_uniform":
        return make_scalar(_make_uniform_variate(context))
    if call.name == "keep":
        return make_scalar(TRUE if has_autodiff_type(*arguments) else ~context.frame.propto)
    if call.name == "is_container":
        return make_scalar(
            make_constant(getattr(call.arguments[0], "name", "") in context.frame.containers)
        )
    if call.name == "require":
        condition, *fragments = arguments
        label, value = (*fragments, "")[:2]
        if (
            isinstance(label, str)
            and isinstance(value, Tensor)
            and label[-1:] not in ("[", "(", " ")
        ):
            text = [
                *_describe_element(context, label, value.element_indices, value.expr),
                *_format_fragments(fragments[2:]),
            ]
        else:
            text = _format_message(context, fragments)
        context.emit_check(as_tensor(condition).expr, _get_message_prefix(context), *text)
    elif call.name.startswith("check_") and get_library_overloads(f"is_{call.name[6:]}"):
        _check_elements(context, call.name[6:], str(arguments[0]), as_tensor(arguments[1]))
    elif call.name == "require_finite_arguments":
        assert isinstance(closure := arguments[1], Closure)
        for leaf in get_leaves(closure):
            _check_elements(context, "finite", str(arguments[0]), leaf)
    else:
        return None
    return make_scalar(TRUE)


def _make_uniform_variate(context: Context) -> Expr:
    """Hash the draw's key, the call site and the loop indices, so no RNG state is loop-carried."""
    context.random_call_count += 1
    x = context.random_key
    for counter in (make_constant(context.random_call_count), *context.extents):
        x = apply_operator("scramble", x, counter)
    return x


def _check_elements(context: Context, predicate: str, label: str, value: Tensor) -> None:
    """Check `is_<predicate>` on each element of `value`."""
    with context.emit_element_loops(value.shape) as indices:
        x = context.capture_scalar(value.get_element(indices))
        holds = inline_library_call(
            context, f"is_{predicate}", [INT if x.kind == "int" else REAL], [make_scalar(x)]
        )
        subject = _describe_element(context, label, (*value.element_indices, *indices), x)
        context.emit_check(
            as_tensor(holds).expr,
            _get_message_prefix(context),
            *subject,
            f", but must be {predicate.replace('_', ' ')}",
        )


def _get_message_prefix(context: Context) -> str:
    names_function = context.frame.is_library and not context.validated_variable
    return f"{context.called_function}: " if names_function else ""


def _describe_element(
    context: Context, label: str, indices: Indices, value: Expr
) -> list[str | Expr]:
    """Return the message fragments "label[indices] is value"."""
    subscript: list[str | Expr] = []
    for index in indices:
        subscript += [", " if subscript else "[", index + 1]
    return [
        label or context.validated_variable,
        *subscript,
        "] is " if subscript else " is ",
        value,
    ]


def _format_fragments(fragments: Sequence[Value | str]) -> list[str | Expr]:
    """Convert `fragments` to text and scalars; a device error cannot carry a container."""
    formatted: list[str | Expr] = []
    for item in fragments:
        if isinstance(item, str):
            formatted.append(item)
        else:
            formatted.append(item.expr if isinstance(item, Tensor) and not item.shape else "[...]")
    return formatted


def _format_message(context: Context, fragments: Sequence[Value | str]) -> list[str | Expr]:
    """Format `fragments`, replacing an empty string by the name of the validated variable."""
    return [
        item or context.validated_variable if isinstance(item, str) else item
        for item in _format_fragments(fragments)
    ]


def emit_failure(context: Context, fragments: Sequence[Value | str], fatal: bool) -> None:
    """Emit a `reject`, or a `fatal_error` if `fatal`, with the message `fragments`."""
    text = _format_message(context, fragments)
    context.emit_check(FALSE, _get_message_prefix(context), *text, fatal=fatal)
