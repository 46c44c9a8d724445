"""Runs a job's stages, each once its inputs are ready, and frees the scratch that they leave.

Stages that do not depend on each other run in threads of their own. Their tasks share the workers,
so one stage's last tasks leave no worker idle.
"""

import heapq
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from graphlib import TopologicalSorter
from queue import SimpleQueue

from unskew.driver.recovery import StartOver
from unskew.driver.stage_runner import StageResult
from unskew.driver.task_inputs import NodeOutput
from unskew.plan.nodes import PlanNode
from unskew.plan.stages import Stage

RunStage = Callable[[Stage, Mapping[PlanNode, NodeOutput]], StageResult]


class GraphRunner:
    def __init__(
        self,
        stages: Sequence[Stage],
        run_stage: RunStage,
        free: Callable[[Stage], None],
        abort: Callable[[], None],
    ) -> None:
        """`free` removes a stage's scratch files, and `abort` makes the running stages raise."""
        self._stages = {stage.number: stage for stage in stages}
        self._run_stage, self._free, self._abort = run_stage, free, abort
        self._readers = Counter(number for stage in stages for number in stage.inputs)
        self._ended: SimpleQueue[tuple[Stage, StageResult | BaseException]] = SimpleQueue()
        self._error: BaseException | None = None
        self.results: dict[Stage, StageResult] = {}
        # What was lost for good. The job must then run its stages anew.
        self.losses: list[StartOver] = []

    def run(self, most_at_once: int) -> None:
        """Of the stages that are ready, the first in the plan starts first."""
        sorter = TopologicalSorter({number: stage.inputs for number, stage in self._stages.items()})
        sorter.prepare()
        ready, running = sorted(sorter.get_ready()), 0
        while ready or running:
            while ready and running < most_at_once:
                stage = self._stages[heapq.heappop(ready)]
                self._start(stage, is_alone=most_at_once == 1 or not (ready or running))
                running += 1
            stage, outcome = self._ended.get()
            running -= 1
            self._conclude(stage, outcome)
            if self._error or self.losses:
                ready = []
            else:
                sorter.done(stage.number)
                for number in sorter.get_ready():
                    heapq.heappush(ready, number)
        if self._error is not None:
            raise self._error

    def _start(self, stage: Stage, is_alone: bool) -> None:
        earlier = {}
        for source in map(self._stages.__getitem__, stage.inputs):
            output = self.results[source].output
            assert isinstance(output, NodeOutput)
            earlier[source.last] = output

        def run() -> None:
            try:
                self._ended.put((stage, self._run_stage(stage, earlier)))
            except BaseException as error:
                self._ended.put((stage, error))

        if is_alone:
            return run()
        try:
            return threading.Thread(target=run, name="unskew stage", daemon=True).start()
        except RuntimeError:  # Python is exiting, and waits for a job that no one waited for
            return run()

    def _conclude(self, stage: Stage, outcome: StageResult | BaseException) -> None:
        if isinstance(outcome, StartOver):
            self.losses.append(outcome)  # the others may finish, since their work may stand
        elif isinstance(outcome, BaseException):
            self._error = self._error or outcome
            self._abort()
        else:
            self.results[stage] = outcome
            # After the last stage, the job removes its whole folder.
            if not outcome.holds_inputs and len(self.results) < len(self._stages):
                self._release_inputs(stage)

    def _release_inputs(self, reader: Stage) -> None:
        numbers = list(reader.inputs)
        while numbers:
            stage = self._stages[numbers.pop()]
            self._readers[stage.number] -= 1
            if not self._readers[stage.number]:
                self._free(stage)
                numbers += stage.inputs if self.results[stage].holds_inputs else ()
