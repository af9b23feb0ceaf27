"""Random flows, what their nodes do, and a plain interpreter that says how they must end.

A node's output is a hash of all that it can see. So if two walks make the same calls, every step
saw the same input, item, outputs, results and branches in both.
"""

import json
import zlib
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from acpq.wire.graph import (
    FlowCode,
    ForkEdge,
    Graph,
    LimitRule,
    NextEdge,
    Node,
    Program,
    RetryRule,
    SwitchEdge,
)
from acpq.wire.values import Blob

LIMITS = {"one": 1, "two": 2}
_SHAPES = ["plain", "checkpoint", "switch", "handled", "cycle", "fan_out", "parallel", "subflow"]


def random_program(random, min_oks):
    builder = _Builder(random, min_oks)
    main = builder.graph(depth=3, free=list(LIMITS))
    return Program(main, builder.graphs, FlowCode(Blob("", "", 0), "flow.py", "flow", "/"))


class _Builder:
    """Builds backwards: each part is given the node that follows it, and gives its first."""

    def __init__(self, random, min_oks):
        self.random = random
        self._min_oks = min_oks
        self.graphs = {}
        self._numbers = count()

    def graph(self, depth, free):
        name, nodes = f"g{next(self._numbers)}", {}
        start = self._block(nodes, depth, free, None)
        self.graphs[name] = Graph(name, start, nodes)
        return name

    def _block(self, nodes, depth, free, then):
        for _ in range(self.random.randint(1, 2)):
            then = self._part(nodes, depth, free, then)
        return then

    def _part(self, nodes, depth, free, then):
        random = self.random

        def block(following):
            return self._block(nodes, depth - 1, free, following)

        def node(edge, kind=None):
            kinds = ["compute"] * 5 + ["checkpoint"] + ["subflow"] * (depth > 0)
            return self._node(nodes, depth, free, edge, kind or random.choice(kinds))

        onward = NextEdge(then) if then else None
        match shape := random.choice(_SHAPES if depth else _SHAPES[:2]):
            case "plain":
                return node(onward, "compute")
            case "checkpoint" | "subflow":
                return node(onward, shape)
            case "switch":
                default = random.choice([None, block(then)])
                return node(SwitchEdge("$.case", {"0": block(then), "1": block(then)}, default))
            case "handled":
                handler = random.choice([then, None]) or block(then)
                return node(SwitchEdge("$result.outcome", {"ok": block(then)}, handler))
            case "cycle":
                counter, after = node(None, "compute"), block(then)
                edge = SwitchEdge("$.lap", {"odd": block(counter), "even": after})
                nodes[counter] = replace(nodes[counter], edge=edge)
                return counter
        join = node(onward)
        to = [block(random.choice([join, None])) for _ in range(1 + 2 * (shape == "parallel"))]
        over = "$.items" if shape == "fan_out" else None
        on_error = random.choice(["fail", "collect"])
        min_ok = random.choice(self._min_oks) if on_error == "collect" else 1
        return node(ForkEdge(to, join, over, random.choice([None, 1, 2]), on_error, min_ok=min_ok))

    def _node(self, nodes, depth, free, edge, kind):
        random, name = self.random, f"n{next(self._numbers)}"
        # Taking keys in one order only keeps subflows from holding what the others need.
        place = random.randrange(len(free)) if free and random.random() < 0.3 else None
        inner = free if place is None else free[place + 1 :]
        nodes[name] = Node(
            name,
            kind,
            edge,
            retry=RetryRule(2, 1, 9) if random.random() < 0.25 else None,
            limit=None if place is None else LimitRule(free[place], LIMITS[free[place]]),
            subflow=self.graph(depth - 1, inner) if kind == "subflow" else None,
        )
        return name


class Call(NamedTuple):
    node: str
    seen: int
    laps: int


class Behaviour:
    """What the nodes' functions do. A share of calls is broken, until they are mended."""

    def __init__(self, broken_share):
        self._broken_share = broken_share
        self.mended = set()

    def call(self, node, flow_input, item, outputs, results, branches):
        seen = json.dumps([node.name, flow_input, item, outputs, results, branches], sort_keys=True)
        laps = outputs.get(node.name, {}).get("laps", 0) + 1
        digest = zlib.crc32(seen.encode()) << 32 | zlib.crc32(seen[::-1].encode())
        return Call(node.name, digest, laps)

    def fault(self, node, call):
        if call in self.mended or call.seen % 1009 >= 1009 * self._broken_share:
            return None
        has_cases = node.output_path == "$.case" and not node.edge.default
        if has_cases and node.kind == "compute":
            return "no_case"
        return "timed_out" if call.seen % 5 == 0 else "failed"

    def is_flaky(self, node, call):
        """It fails once, which its `Retry` covers."""
        return node.retry and node.kind == "compute" and call.seen % 7 < 3

    def output(self, node, call):
        return {
            "seen": call.seen,
            "laps": call.laps,
            "lap": "odd" if call.laps % 2 else "even",
            "case": "none" if self.fault(node, call) == "no_case" else str(call.seen % 2),
            "items": list(range(call.seen % 11 % 4)),
        }

    def returned(self, node, outputs):
        """A subflow's output."""
        return self.output(node, self.call(node, None, None, outputs, {}, None)._replace(laps=0))


class Ending(NamedTuple):
    culprits: set  # the calls whose failure ended the branch
    outputs: dict
    results: dict
    last: object
    failed_branches: int = 0  # that forks collected on the way


class Interpreter:
    """One step at a time, by recursion. It runs all branches, even beside one that fails."""

    def __init__(self, program, behaviour):
        self._graphs, self._behaviour = program.graphs, behaviour
        self.possible = set()
        # Without those that a failing sibling may cut off.
        self.certain = set()
        self.ending = self._run(program.main, {})

    def _run(self, key, flow_input):
        graph = self._graphs[key]
        return self._walk(graph, graph.start, None, flow_input, None, {}, {})

    def _walk(self, graph, name, join, flow_input, item, inherited, inherited_results):
        outputs, results, last, branches, collected = {}, {}, None, None, 0
        while name and name != join:
            node = graph.nodes[name]
            seen = inherited | outputs, inherited_results | results
            call = self._behaviour.call(node, flow_input, item, *seen, branches)
            culprits, last, in_subflow = self._step(node, call)
            collected += in_subflow
            results[name], branches, edge = not culprits, None, node.edge
            if not culprits:
                outputs[name] = last
            if isinstance(edge, SwitchEdge) and edge.reads_result:
                name = edge.default if culprits else edge.cases["ok"]
            elif culprits:
                return Ending(culprits, outputs, results, None)
            elif isinstance(edge, SwitchEdge):
                if (name := edge.cases.get(last[edge.on[2:]], edge.default)) is None:
                    return Ending({call}, outputs, results, None)
            elif isinstance(edge, ForkEdge):
                before, seen = set(self.certain), (inherited | outputs, inherited_results | results)
                starts = [(to, item) for to in edge.to]
                if edge.over:
                    starts = [(edge.to[0], each) for each in last["items"]]
                if 0 < len(starts) < edge.min_ok:
                    return Ending({call}, outputs, results, None)
                ends = [self._walk(graph, to, edge.join, flow_input, i, *seen) for to, i in starts]
                culprits = set().union(*(end.culprits for end in ends))
                if culprits and edge.on_error == "fail":
                    self.certain = before
                    return Ending(culprits, outputs, results, None)
                if ends and sum(not end.culprits for end in ends) < edge.min_ok:
                    return Ending(culprits, outputs, results, None)
                for end in ends:
                    collected += 1 if end.culprits else end.failed_branches
                    outputs |= end.outputs
                    results |= end.results
                name, branches = edge.join, [end.last for end in ends]
            else:
                name = edge and edge.to
        return Ending(set(), outputs, results, last, collected)

    def _step(self, node, call):
        self.possible.add(call)
        self.certain.add(call)
        if self._behaviour.fault(node, call) in ("failed", "timed_out"):
            return {call}, None, 0
        output = self._behaviour.output(node, call)
        if node.subflow:
            inner = self._run(node.subflow, output)
            if inner.culprits:
                return inner.culprits, None, 0
            return set(), self._behaviour.returned(node, inner.outputs), inner.failed_branches
        return set(), output, 0
