"""What stands out between two sides, from made-up stacks."""

import random
import re

import pytest

from bisectperf.measure.collectors import counters
from bisectperf.model import Recording, Sample, Subject
from bisectperf.profiles import changes, folded, kernel_options
from bisectperf.profiles.changes import Run, Sides
from bisectperf.spaces.changed_functions import functions_in


def runs(rng, times, rate=0.0, counters=None, sleep=None, noise=0.05):
    """`times` and `sleep` are seconds by function."""

    def stacks(seconds):
        return folded.Stacks(
            {
                ("fio", *name.split(";")): round(1e6 * time * rng.gauss(1, noise))
                for name, time in seconds.items()
            }
        )

    made = []
    for _ in range(3):
        cpu, asleep = stacks(times), stacks(sleep or {})
        recording = Recording("cpu-clock", (cpu.total() + asleep.total()) / 1e6, cpu.total() / 1e6)
        counted = {name: count * rng.gauss(1, noise) for name, count in (counters or {}).items()}
        made.append(
            Run(
                Sample(
                    Subject(""),
                    "",
                    "",
                    "",
                    0,
                    "profile",
                    rate,
                    rate=rate,
                    recording=recording,
                    counters=counted,
                ),
                cpu,
                asleep,
            )
        )
    return made


def test_equal_sides_hardly_ever_differ():
    rng = random.Random(0)
    times = {f"f{number}": 10 / number for number in range(1, 40)}
    counters = {f"c{number}": 50 * number**2 for number in range(1, 40)}
    noisy = 0
    for _ in range(60):
        sides = Sides(*(runs(rng, times, 1000, counters, {"a;msleep": 5}, noise=0.1) for _ in "ab"), ())
        noisy += bool(sides.functions() or sides.waits() or sides.counters())
    assert noisy <= 1


@pytest.mark.parametrize("fixed_time", [False, True])
def test_only_what_takes_longer_for_the_same_work_is_listed(fixed_time):
    rng, work = random.Random(1), 0.5 if fixed_time else 1
    old = runs(rng, {"a": 5, "b": 5}, 2000, {"ios": 8000, "faults": 400}, noise=0.01)
    new_times = {"a": 5 * work, "b": 5 * work, "b;planted": 10 * work}
    new = runs(rng, new_times, 1000, {"ios": 8000 * work, "faults": 4000 * work}, noise=0.01)
    sides = Sides(old, new, ["planted"])
    (share,), (counter,) = sides.functions(), sides.counters()
    assert (share.name, share.old, share.new, share.touched) == (
        "planted",
        0,
        pytest.approx(0.5, abs=0.02),
        True,
    )
    assert (counter.name, counter.new / counter.old) == ("faults", pytest.approx(10, rel=0.05))


@pytest.mark.parametrize("rates", [(8000, 1000), (1000, 8000)])
def test_what_a_run_of_a_fixed_time_counts_anyway_is_no_change(rates):
    rng = random.Random(4)
    old, new = (
        runs(rng, {"a": 10}, rate, {"start-up": 9000, "ios": 10 * rate, "both": 9000 + rate}, noise=0.01)
        for rate in rates
    )
    assert Sides(old, new, ()).counters() == ()


def test_a_counter_that_grows_with_a_longer_run_is_marked():
    rng = random.Random(5)
    old = runs(rng, {"a": 1}, 8000, {"ticks": 200, "flushes": 200}, noise=0.01)
    new = runs(rng, {"a": 8}, 1000, {"ticks": 1600, "flushes": 9000}, noise=0.01)
    assert {one.name: one.follows_time for one in Sides(old, new, ()).counters()} == {
        "ticks": True,
        "flushes": False,
    }


def test_a_few_pages_of_writeback_are_no_change():
    rng = random.Random(3)
    old, new = (runs(rng, {"a": 1}, counters={"disk.vda.sectors_written": n}, noise=0) for n in (232, 110))
    assert Sides(old, new, ()).counters() == ()


def test_a_benchmark_that_waits_gets_no_cpu_culprit():
    rng, stack = (
        random.Random(2),
        "sendto;ip_set_swap;synchronize_rcu;__wait_rcu_gp;wait_for_completion;schedule",
    )
    sides = Sides(runs(rng, {"a": 1}), runs(rng, {"a": 1, "rcu_core": 0.3}, sleep={stack: 60}), ())
    (wait,) = sides.waits()
    assert (wait.name, wait.through, wait.new > 0.95) == ("ip_set_swap", "synchronize_rcu", True)
    assert sides.functions() == ()


@pytest.mark.parametrize(
    ("stack", "found"),
    [
        ("ext4_rename;down_write;rwsem_down_write_slowpath;schedule", ("ext4_rename", "down_write")),
        (
            "cgroup_attach_lock;percpu_down_write;rcu_sync_enter;synchronize_rcu",
            ("cgroup_attach_lock", "percpu_down_write"),
        ),
        ("iomap_dio_rw;blk_io_schedule;io_schedule_timeout;__schedule", ("iomap_dio_rw", "blk_io_schedule")),
        ("download_thing;schedule", ("download_thing", "schedule")),
        ("copy_page_range;__cond_resched;__schedule", None),
        ("syscall_exit_to_user_mode;exit_to_user_mode_prepare;schedule", None),
    ],
)
def test_the_function_that_waits(stack, found):
    assert changes.waiter_in(("task", *stack.split(";"))) == found


def test_folded_stacks_keep_odd_names_to_one_frame():
    stacks = folded.Stacks({("a task; 2", "f"): 7})
    assert folded.parse([folded.text(stacks)] * 2) == {("a task: 2", "f"): 14}


@pytest.mark.parametrize(
    ("config", "has_map", "missing"),
    [
        ("X86 PERF_EVENTS UNWINDER_ORC", True, ""),
        ("X86 PERF_EVENTS UNWINDER_ORC", False, "KALLSYMS"),
        ("X86 PERF_EVENTS FRAME_POINTER MODULES", True, "KALLSYMS"),
        ("X86 PERF_EVENTS UNWINDER_GUESS", True, "UNWINDER_GUESS UNWINDER_ORC"),
        ("X86 PERF_EVENTS", True, "DEBUG_KERNEL FRAME_POINTER"),
        ("ARM64 KALLSYMS FRAME_POINTER", True, "PERF_EVENTS"),
    ],
)
def test_the_options_that_profiling_needs(config, has_map, missing):
    assert list(kernel_options.missing(dict.fromkeys(config.split(), "y"), has_map)) == missing.split()


def test_the_counters_of_all_cpus_are_added_up():
    text = """pgfault 7
/proc/interrupts:           CPU0       CPU1
/proc/interrupts: 24:        5          6   PCI-MSI 49153-edge      virtio1-req.0
/proc/interrupts:TLB:        1          2   TLB shootdowns
/proc/schedstat:version 15
/proc/schedstat:cpu0 0 0 0 0 0 0 100 20 3
/proc/schedstat:domain0 3 1 1 1
/proc/schedstat:cpu1 0 0 0 0 0 0 100 30 4
/proc/stat:cpu0 1 2 3 4
/proc/stat:ctxt 99
"""
    grown = counters.DetailedCounterCollector("").after_run([re.sub(r"(?<= )\d+\b", "0", text), text], None)
    assert {name: count for name, count in grown.fields["counters"].items() if count} == {
        "vmstat.pgfault": 7,
        "interrupts.virtio1-req.0": 11,
        "interrupts.TLB": 3,
        "schedstat.running_ns": 200,
        "schedstat.waiting_for_cpu_ns": 50,
        "schedstat.timeslices": 7,
        "stat.context_switches": 99,
    }


def test_functions_are_found_as_the_kernel_writes_them():
    source = """
static const struct ops ops = {
	.a = a,
};
EXPORT_SYMBOL(ops);
static DEFINE_MUTEX(lock);

/* Not this() { */
static __printf(1, 2) struct thing *
first(int a,
      void (*call)(void))
	__acquires(lock)
{
	if (a) {
	}
out:
	return 0;
}

static inline int short_one(void) { return 1; }

SYSCALL_DEFINE1(nap, int, n)
{
}
"""
    names = {name for name, _ in functions_in(source)}
    assert {name for name in names if "nap" not in name} == {
        "first",
        "short_one",
    } and "__x64_sys_nap" in names
    changed = functions_in(source) ^ functions_in(source.replace("return 0", "/* so */ return 2"))
    assert {name for name, _ in changed} == {"first"}
    assert functions_in(source) == functions_in(source.replace("out:", "out: /* only words */"))
