"""A constraint on one document, as data that can be hashed, pickled and sent to any worker."""

from dataclasses import dataclass, field
from functools import cached_property

from processors.regex import search
from processors.regex.terms import NOTHING, RegexTerm
from processors.schema.graph.lark_builder import Embedded
from processors.schema.graph.nodes import AGAIN, SEPARATOR_BYTES, Graph
from processors.schema.layout import KeyOrder, Whitespace
from processors.schema.verbatim_keyword import VerbatimNode


@dataclass(eq=False)
class Grammar:
    graph: Graph
    lark: str | None  # None stands for any object, which our own JSON machine masks.
    whitespace: Whitespace
    tail: bytes = b""  # fixed text after the document
    is_json: bool = True  # If false, the document is plain text, given by node 0's scalars.
    checked_after: tuple[str, ...] = ()  # pointers to what only the final check enforces
    verbatim: dict[int, VerbatimNode] = field(default_factory=dict)  # by the node's number
    # For each of those nodes, the values that an ending may write there.
    fillers: dict[int, RegexTerm] = field(default_factory=dict)
    max_calls: float = 0  # how many tool calls a reply may make; 0 if the document is no call
    key_order: KeyOrder = "auto"  # recorded only if the document is a call
    is_closable: bool = True  # false if a client's own grammar describes any of its text

    @property
    def has_own_rules(self) -> bool:
        """Whether llguidance parses any of its text by a client's own grammar."""
        is_embedded = (isinstance(node.scalars, Embedded) for node in self.graph.nodes)
        return not self.is_closable and (not self.is_json or any(is_embedded))

    @cached_property
    def needs_guards(self) -> bool:
        """Whether the grammar allows more than the schema, so that guards must mask the rest.

        It does with multiples that no regex can express, unique items, keys or counts that a rule
        cannot remember, unlisted keys, which could repeat, and recursion, whose depth is limited.
        """
        nodes, states = self.graph.nodes, self.graph.states
        return self.is_json and (
            any(not node.scalars.lowerable for node in nodes)
            or any(state.unique or state.is_loose for state in states)
            or any(edge.has_unlisted_key for state in states for edge in state.edges)
            or self._is_recursive()
        )

    @cached_property
    def max_step_bytes(self) -> int:
        """The most bytes that one choice of a member, branch or spelling adds to the ending."""
        graph = self.graph
        node_bytes = [  # the most that is needed to finish each node's value, once it has begun
            max(
                [
                    search.max_completion_length(node.scalars),
                    *(graph.state_costs[s] for s in node.containers),
                ]
            )
            for node in graph.nodes
        ]
        steps = []
        for state, cost in zip(graph.states, graph.state_costs, strict=True):
            if cost == float("inf"):
                continue
            # Branches of equal bytes can differ in tokens, so only a shared ending cancels out.
            shared_bytes = cost if len(state.edges) == 1 else 0
            for edge in state.edges:
                key_bytes = (
                    search.max_completion_length(edge.key) + SEPARATOR_BYTES if edge.key else 0
                )
                rest_bytes = (
                    0 if edge.next == AGAIN else graph.state_costs[edge.next] - shared_bytes
                )
                steps.append(SEPARATOR_BYTES + key_bytes + node_bytes[edge.value] + rest_bytes)
        scalars, containers = graph.nodes[0]
        has_one_start = scalars is NOTHING and len(containers) == 1
        return int(max([0 if has_one_start else node_bytes[0], *steps]))

    def _is_recursive(self) -> bool:
        """Removes the nodes without children until there are none. Only a cycle leaves any."""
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
