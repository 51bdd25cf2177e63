"""The built-in tasks, by the name that they have in a study file and in a run folder."""

from ctxgate.tasks.absent import Absent
from ctxgate.tasks.aggregate import Aggregate
from ctxgate.tasks.choice import Choice
from ctxgate.tasks.cloze import Cloze
from ctxgate.tasks.context import ContextTask
from ctxgate.tasks.contract import Task
from ctxgate.tasks.hops import Hops
from ctxgate.tasks.multikey import MultiKey
from ctxgate.tasks.multivalue import MultiValue
from ctxgate.tasks.needle import Needle
from ctxgate.tasks.paraphrase import Paraphrase

CONTEXT_TASKS: dict[str, type[ContextTask]] = {
    "needle": Needle,
    "cloze": Cloze,
    "multikey": MultiKey,
    "multivalue": MultiValue,
    "hops": Hops,
    "aggregate": Aggregate,
    "paraphrase": Paraphrase,
    "absent": Absent,
}
TASKS: dict[str, type[Task]] = {**CONTEXT_TASKS, "choice": Choice}
