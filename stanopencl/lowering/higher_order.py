"""Lowers `reduce_sum` and `map_rect` to ordinary loops, and a solver's function to a closure."""

from collections.abc import Callable, Sequence

from stanopencl.frontend import tree
from stanopencl.frontend.higher_order import get_forwarded_indices
from stanopencl.ir import statements as ir
from stanopencl.ir.expressions import ONE
from stanopencl.lowering.context import Context
from stanopencl.lowering.host_values import get_host_expression
from stanopencl.lowering.inlining import inline_user_call
from stanopencl.lowering.syntax import make_size_call
from stanopencl.lowering.values import (
    Binding,
    Closure,
    Indices,
    Tensor,
    Value,
    as_tensor,
    get_leaves,
    has_autodiff_type,
    make_scalar,
    map_leaves,
)


def _lower_reduce_sum(
    context: Context, function: tree.FunctionReference, arguments: Sequence[Binding]
) -> Value:
    sliced, grainsize, *shared = arguments
    size = as_tensor(grainsize.value).expr
    context.emit_check(size > 0, "reduce_sum: grainsize is ", size, ", but must be positive")
    count = get_leaves(sliced.value)[0].shape[0]  # type: ignore[arg-type]
    total = context.declare_scalar("sum", "real", 0)
    with context.emit_if(
        context.make_less_equal(1, count), sliced.host and make_size_call(sliced.host)
    ):
        partial_sum = inline_user_call(
            context,
            function,
            [sliced, Binding(make_scalar(ONE)), Binding(make_scalar(count)), *shared],
        )
        context.emit_statement(ir.Accumulate, total, (), as_tensor(partial_sum).expr)
    return make_scalar(total[()], has_autodiff_type(*(argument.value for argument in arguments)))


def _lower_map_rect(
    context: Context, function: tree.FunctionReference, arguments: Sequence[Binding]
) -> Value:
    shared, *per_job = (
        context.materialize_tensor(as_tensor(argument.value)) for argument in arguments
    )
    job_count = per_job[0].shape[0]
    for other in per_job[1:]:
        context.check_sizes((job_count,), other.shape[:1], "map_rect")
    lengths = context.view_array(
        context.allocate_array("lengths", "int", (job_count,)), (job_count,)
    )

    def lower_job(indices: Indices) -> Tensor:
        job_arguments = [Binding(shared), *(Binding(x.get_subtensor(indices)) for x in per_job)]
        with context.assume_guard(None):
            result = as_tensor(inline_user_call(context, function, job_arguments))
        context.emit_store(lengths.get_element(indices), result.shape[0])
        return result

    results = context.stack_tensors((job_count,), lower_job, "jobs")
    if (width := results.shape[1]).is_static:
        return results.make_view((job_count * width,), lambda i: (i // width, i % width))
    shape = (context.emit_sum((job_count,), "int", lengths.get_element),)
    concatenated = context.view_array(
        context.allocate_array("joined", "real", shape), shape, results.is_autodiff
    )
    offset = context.declare_scalar("filled", "int", 0)
    with context.emit_for(job_count) as j:
        with context.emit_for(context.capture_scalar(lengths.get_element((j,)))) as i:
            context.emit_store(
                concatenated.get_element((offset[()] + i,)), results.get_element((j, i))
            )
        context.emit_statement(ir.Accumulate, offset, (), lengths.get_element((j,)))
    return concatenated


def bind_callback(
    context: Context, call: tree.Call, values: Sequence[Value | str]
) -> list[Value | str]:
    """Return the library's arguments for the solver `call`: a closure, then those not bound in it.

    `values` holds the arguments of `call` after its function.
    """
    function, *nodes = call.arguments
    assert isinstance(function, tree.FunctionReference)
    bound = get_forwarded_indices(call.name, len(nodes))
    closure = Closure(
        tuple(map_leaves(context.materialize_argument, values[i]) for i in bound),  # type: ignore[arg-type]
        function,
        tuple(get_host_expression(context, nodes[i]) for i in bound),
    )
    return [closure, *(value for i, value in enumerate(values) if i not in bound)]


HIGHER_ORDER_FUNCTIONS: dict[
    str, Callable[[Context, tree.FunctionReference, Sequence[Binding]], Value]
] = {
    "reduce_sum": _lower_reduce_sum,
    "reduce_sum_static": _lower_reduce_sum,
    "map_rect": _lower_map_rect,
}
