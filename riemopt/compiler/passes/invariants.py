"""Moves the work that a loop does not change out of it, such as what depends on x alone out of the
loop of Hessian products."""

from collections.abc import Container, Sequence

from ..ir.graph import INPUTS, Graph, Node, writes
from ..tracing.tracer import Trace

_FREE = (*INPUTS, "literal", "constant", "eye")
_CHEAP, _LEAST_SAVED = ("add", "subtract", "multiply", "negative"), 128


def with_invariants_hoisted(graph: Graph) -> Graph:
    trace, moved = Trace(), []  # type: ignore[var-annotated]
    for node in graph.nodes:
        node = node._replace(args=tuple(moved[i] for i in node.args))
        if node.op in ("loop", "branch", "each"):
            node = node._replace(attr=(with_invariants_hoisted(node.attr[0]), *node.attr[1:]))
            node = _hoisted(trace, node)
        moved.append(trace.add(*node).position)
    return Graph(trace.nodes, []).pruned([moved[i] for i in graph.outputs])


def _hoisted(trace: Trace, block: Node) -> Node:
    body, first = block.attr[0], int(block.op != "each")  # the others begin with a condition
    given, nodes = block.args[first:], body.nodes
    movable: Container[int] = range(len(nodes))
    if block.op == "branch":  # which may not run, so only cheap work leaves it
        changing, movable = set(), _for_links(body)
    elif block.op == "loop":
        ends = enumerate(nodes[i] for i in body.outputs[:-1])
        changing = {i for i, end in ends if end.op not in INPUTS or end.attr != i}
    else:
        changing = {i for i, is_stack in enumerate(block.attr[2]) if is_stack}
    outside: dict[int, int] = {}
    for p, node in enumerate(nodes):
        if node.op in INPUTS:
            outside.update({} if node.attr in changing else {p: given[node.attr]})
        elif (
            p in movable
            and all(i in outside for i in node.args)
            and not (writes(node) or node.op == "unless_late")
        ):
            outside[p] = trace.add(
                *node._replace(args=tuple(outside[i] for i in node.args))
            ).position
    read = {i for p, node in enumerate(nodes) if p not in outside for i in node.args}
    passed = _worth_storing(nodes, {p for p in (*read, *body.outputs) if p in outside})
    body = body.given(passed, len(given)).pruned(body.outputs)
    # An operand that the body no longer reads need not be stored.
    used = {node.attr for node in body.nodes if node.op in INPUTS} | {
        *range(first * len(body.outputs))
    }
    kept = [a if i in used or i in changing else block.args[0] for i, a in enumerate(given)]
    attr = (body, *block.attr[1:])
    if block.op == "each":
        attr = (body, block.attr[1], block.attr[2] + (False,) * len(passed))
    return block._replace(
        args=(*block.args[:first], *kept, *(outside[p] for p in passed)), attr=attr
    )


def _worth_storing(nodes: Sequence[Node], wanted: set[int]) -> list[int]:
    """A large sum or product is made anew in each pass, if its operands take less room."""
    stored = set()
    for p in reversed(range(len(nodes))):
        if p in wanted and (node := nodes[p]).op not in _FREE:
            new = (i for i in node.args if i not in wanted and nodes[i].op not in _FREE)
            if node.op in _CHEAP and sum(nodes[i].nbytes for i in new) + _LEAST_SAVED < node.nbytes:
                wanted.update(node.args)
            else:
                stored.add(p)
    return sorted(stored)


def _for_links(body: Graph) -> set[int]:
    """The `links` of indices, and the work on integers that those take."""
    found: set[int] = set()
    for p, node in reversed(list(enumerate(body.nodes))):
        if node.op == "links" or p in found:
            found |= {p, *(i for i in node.args if body.nodes[i].dtype.kind in "biu")}
    return found
