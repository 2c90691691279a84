"""Tells from the stack of a task that has left the CPU why it did so, and which function waits."""

from __future__ import annotations

import re

from bisectperf.profiles.folded import Stack

# These only carry out a sleep that their caller has asked for.
_WAYS_TO_SLEEP = re.compile(
    r"""_*(
        (io_)?schedule\w* | context_switch | switch_to\w* | (finish|prepare)_task_switch | perf_\w+
        | (do_)?wait_for_(common|completion)\w* | (out_of_line_)?wait_on_bit\w* | bit_wait\w* | wait_woken
        | msleep\w* | usleep_range\w* | fsleep
        | (cond_)?synchronize_(s?rcu|sched|net|irq)\w* | wait_rcu_gp | s?rcu_barrier\w* | rcu_sync_enter
        | (ww_|rt_)?mutex_(lock|slowlock)\w* | (percpu_)?down(_(read|write|common|killable|inter|timeout)\w*)?
        | (call_|percpu_)?rwsem_\w+ | flush_(delayed_)?work\w* | cancel_(delayed_)?work_(sync|timer)
        | folio_(wait_bit|lock)\w* | wait_on_page_bit\w* | lock_page\w* | wait_on_buffer | lock_buffer
        | submit_bio_wait | blk_(wait_io|io_schedule)
    )""",
    re.VERBOSE,
)
_PREEMPTION = re.compile(
    r"_*(preempt_schedule|cond_resched|\w*exit_to_user|prepare_exit_to_usermode|irqentry_exit|retint_"
    r"|do_notify_resume|do_sched_yield|sys_sched_yield)\w*"
)
# A shell or `make` sleeps in these for as long as its children work.
_WAIT_FOR_CHILD = re.compile(r"_*(do_wait|kernel_wait4|kernel_waitid|sigsuspend|\w*sys_(wait4|waitid|vfork))")


def is_wait_for_child(stack: Stack) -> bool:
    return any(map(_WAIT_FOR_CHILD.fullmatch, stack[1:]))


def waiter(stack: Stack) -> tuple[str, str] | None:
    """The function that waits, and the one that it calls to do so. None if the task was only preempted."""
    through = ""
    for function in reversed(stack[1:]):
        if _PREEMPTION.fullmatch(function):
            return None
        if not _WAYS_TO_SLEEP.fullmatch(function):
            return function, through
        through = function
    return through, ""
