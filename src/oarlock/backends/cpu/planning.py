"""The passes that take a graph to the CPU's steps, in their order."""

from __future__ import annotations

from oarlock.backends.common.context import Context
from oarlock.backends.common.lowering import LEGALIZING, lower
from oarlock.backends.common.plan import Plan
from oarlock.backends.common.steps import Step, Typical
from oarlock.backends.cpu import training
from oarlock.backends.cpu.chaining import chained
from oarlock.backends.cpu.kernels.together import together
from oarlock.backends.cpu.kernels.transposing import with_transposing
from oarlock.backends.cpu.products import lower_conv, lower_matmul, lower_reduce
from oarlock.backends.cpu.relaying import relayed
from oarlock.codegen.target import Target
from oarlock.compiler import algebra
from oarlock.ir.graph import Graph
from oarlock.ir.rewrite import rewrite
from oarlock.ops.conv import conv2d
from oarlock.ops.interpolate import upsample
from oarlock.ops.linalg import matmul
from oarlock.ops.reductions import reduce


def planned(graph: Graph, target: Target, cores: int) -> tuple[Graph, list[Step], Plan]:
    """The graph as it is rewritten, its steps, and their plan."""
    graph = rewrite(graph, [*training.RULES, *LEGALIZING, *algebra.RULES])
    if any(node.op is upsample for node in graph.nodes):
        graph = rewrite(graph, [*LEGALIZING, algebra.pointwise_before_upsampling])
    typical = Typical(graph)
    context = Context(graph, target, typical)
    lowered = together(
        lower(context, {conv2d: lower_conv, matmul: lower_matmul, reduce: lower_reduce}), context
    )
    steps = chained([with_transposing(step, typical) for step in lowered], target, typical, max(cores, 2))
    steps = relayed(steps, target)
    return graph, steps, Plan(steps, target, typical)
