"""Fuses a plan's nodes into stages, which is the form that runs and that `explain()` prints.

    read -> map -> map -.
                        union -> shuffle | -> map -> write
    read ---------------'
    '------------- stage 1 --------------' '--- stage 2 ---'

A task takes one split, or one span of an earlier stage's shuffle, through the stage's map
operators into its last node. So a shuffle's reducers run in the tasks of the stage that reads it.
"""

from collections.abc import Callable
from dataclasses import replace

from unskew.frozen import frozen
from unskew.plan.nodes import Plan, PlanNode, consumers_in


@frozen(eq=False, repr=False, kw_only=True)
class Stage:
    number: int  # from 1
    # Each comes after its inputs, which also keeps pickle from recursing far.
    nodes: tuple[PlanNode, ...]
    inputs: tuple[int, ...]  # the stages whose last nodes it reads

    @property
    def last(self) -> PlanNode:
        return self.nodes[-1]


@frozen(repr=False, kw_only=True)
class StageGraph:
    stages: tuple[Stage, ...]  # each after its inputs
    ends: Plan

    def needed(self, reads_inputs: Callable[[Stage], bool]) -> list[Stage]:
        """A stage that can do without its inputs loses them. What no stage reads is left out."""
        ends, read, needed = set(self.ends), set[int](), []
        for stage in reversed(self.stages):
            if stage.number in read or stage.last in ends:
                needed.append(stage if reads_inputs(stage) else replace(stage, inputs=()))
                read.update(needed[-1].inputs)
        return needed[::-1]


def fuse_into_stages(plan: Plan) -> StageGraph:
    consumers, last_of = consumers_in(plan), dict[PlanNode, PlanNode]()
    for node, readers in reversed(consumers.items()):
        assert node.operator.ends_stage or len(readers) == 1, "a rule materializes shared nodes"
        last_of[node] = node if node.operator.ends_stage else last_of[readers[0][0]]
    members: dict[PlanNode, list[PlanNode]] = {n: [] for n in consumers if last_of[n] is n}
    for node in consumers:
        members[last_of[node]].append(node)
    numbers = {last: number for number, last in enumerate(members, 1)}
    stages = []
    for last, nodes in members.items():
        read = {numbers[source] for node in nodes for source in node.inputs if source in numbers}
        stages.append(Stage(number=numbers[last], nodes=tuple(nodes), inputs=tuple(sorted(read))))
    return StageGraph(stages=tuple(stages), ends=plan)
