"""A constraint on one document, as data that can be hashed, pickled and sent to any worker."""

from dataclasses import dataclass, field
from functools import cached_property

from processors.regex import search
from processors.regex.terms import NOTHING, RegexTerm
from processors.schema.graph.lark_lowering import Embedded
from processors.schema.graph.nodes import AGAIN, Graph
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.verbatim_keyword import VerbatimNode


@dataclass(eq=False)
class Grammar:
    graph: Graph
    lark: str | None  # None: any object, masked by our own state machine
    whitespace: Whitespace
    tail: bytes = b""
    is_json: bool = True  # false for plain text, which is among node 0's scalars
    checked_after: tuple[str, ...] = ()
    verbatim: dict[int, VerbatimNode] = field(default_factory=dict)  # by node
    fillers: dict[int, RegexTerm] = field(default_factory=dict)  # what an ending may write in those
    most_calls: float = 0  # that a reply may make, if the document is a call
    key_order: KeyOrder = "auto"  # likewise
    is_closable: bool = True  # false if a client's own grammar describes any of its text

    @property
    def has_own_rules(self) -> bool:
        """Whether llguidance parses any of its text by a client's own grammar."""
        is_embedded = (isinstance(node.scalars, Embedded) for node in self.graph.nodes)
        return not self.is_closable and (not self.is_json or any(is_embedded))

    @cached_property
    def needs_guards(self) -> bool:
        """Whether it has unlisted or loose keys, unique items, odd multiples or unbounded depth."""
        nodes, states = self.graph.nodes, self.graph.states
        return self.is_json and (
            any(not node.scalars.lowerable for node in nodes)
            or any(state.unique or state.is_loose for state in states)
            or any(edge.has_unlisted_key for state in states for edge in state.edges)
            or self._is_recursive()
        )

    @cached_property
    def widest_step(self) -> int:
        """The most that one choice of member, branch or spelling can add to what is owed."""
        graph = self.graph
        widths = [
            max([search.reach(node.scalars), *(graph.state_costs[s] for s in node.containers)])
            for node in graph.nodes
        ]
        steps = []
        for state, cost in zip(graph.states, graph.state_costs, strict=True):
            if cost == float("inf"):
                continue
            # Branches of equal bytes can differ in tokens, so only a shared ending cancels out.
            shared = cost if len(state.edges) == 1 else 0
            for edge in state.edges:
                lead = search.reach(edge.key) + 4 if edge.key else 2
                rest = 0 if edge.next == AGAIN else graph.state_costs[edge.next] - shared
                steps.append(lead + widths[edge.value] + rest)
        scalars, containers = graph.nodes[0]
        has_one_start = scalars is NOTHING and len(containers) == 1
        return int(max([0 if has_one_start else widths[0], *steps]))

    def _is_recursive(self) -> bool:
        """Peels off whatever leads to nothing unpeeled. Only a cycle through a node survives."""
        graph = self.graph
        children = {
            index: {
                edge.value
                for start in node.containers
                for state in graph.inside(start).values()
                for edge in state.edges
            }
            for index, node in enumerate(graph.nodes)
        }
        while leaves := {index for index, below in children.items() if not below}:
            children = {i: below - leaves for i, below in children.items() if i not in leaves}
        return bool(children)
