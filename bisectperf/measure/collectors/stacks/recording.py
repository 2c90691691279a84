"""Reads the output of recorder.c, and turns its addresses into stacks of names.

The first line is `run EVENT ELAPSED_NS TASK_CPU_NS SAMPLES LOST USER_ONLY`, and the last is `end`. A line
`name NUMBER TEXT` names a task or a file. Each other line is a node of the call tree, as `PARENT FRAME
MICROSECONDS` in hex. Nodes are numbered from 3, since 1 and 2 are the roots for time on and off a CPU.
"""

from __future__ import annotations

import re

from bisectperf.measure.collectors.stacks.symbols import UNKNOWN, ProgramSymbols, SymbolTable
from bisectperf.model import Recording
from bisectperf.profiles import changes
from bisectperf.profiles.folded import Stack, Stacks

RECORDER = "bisectperf-rec"  # a task's name has at most 15 characters
USER_SPACE = "[user space]"

_ON_CPU, _OFF_CPU = 1, 2
_TASK_NAME, _USER_FRAME = 1, 2
_NUMBER_OF_THREAD = re.compile(r"/u?\d.*")  # as in kworker/0:1 and ksoftirqd/3
_INTERRUPT = re.compile(r"softirq|handle_\w*irq|interrupt|sysvec|do_IRQ")
_TAKING_A_SAMPLE = re.compile(r"_*perf_(event_(task_)?(sched|overflow|output|switch)|sw_?event)\w*")


def read(output: str, kernel: SymbolTable, programs: ProgramSymbols) -> tuple[Recording, Stacks, Stacks]:
    """Returns the stacks on a CPU, and then those off one."""
    first, *lines = output.split("\n")[:-2]
    _, event, *figures = first.split()
    elapsed_ns, task_cpu_ns, samples, lost, user_only = map(int, figures)
    names = {0: UNKNOWN}

    def name_of(frame: int) -> str:
        kind, number, offset = frame >> 56, frame >> 40 & 0xFFFF, frame & (1 << 40) - 1
        if kind == _TASK_NAME:
            return _NUMBER_OF_THREAD.sub("", names[number])
        if kind == _USER_FRAME:
            return programs.name(names[number], offset) if number else USER_SPACE
        return kernel.name(frame) or UNKNOWN

    nodes: list[tuple[int, Stack]] = [(0, ()), (_ON_CPU, ()), (_OFF_CPU, ())]
    found = {_ON_CPU: Stacks(), _OFF_CPU: Stacks()}
    for line in lines:
        if line.startswith("name "):
            _, number, text = line.split(" ", 2)
            names[int(number, 16)] = text
            continue
        parent, frame, time = (int(word, 16) for word in line.split())
        root, callers = nodes[parent]
        nodes.append((root, stack := (*callers, name_of(frame))))
        if time:
            found[root][stack] += time
    return (
        Recording(
            event, elapsed_ns / 1e9, task_cpu_ns / 1e9, lost / ((samples + lost) or 1), bool(user_only)
        ),
        Stacks({stack: time for stack, time in found[_ON_CPU].items() if _is_work(stack)}),
        Stacks(
            {stack: time for stack, time in found[_OFF_CPU].items() if not changes.is_wait_for_child(stack)}
        ),
    )


def _is_work(stack: Stack) -> bool:
    """Neither the profiler's own work nor being idle is, but an interrupt on an idle CPU is."""
    task, *functions = stack
    if task == RECORDER or any(map(_TAKING_A_SAMPLE.fullmatch, functions)):
        return False
    return task != "[idle]" or any(map(_INTERRUPT.search, functions))
