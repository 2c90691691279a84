"""All collectors together, on this host with a `dmesg` that prints a file."""

import os

from bisectperf.measure import collectors
from bisectperf.system.machine import LocalRunner, Machine


class CountingRunner(LocalRunner):
    calls = 0

    def run(self, script, **options):
        self.calls += 1
        return super().run(script, **options)


def machine_in(bench):
    bench.write("bin/dmesg", "#!/bin/sh\ncat log").chmod(0o755)
    folder = str(bench.folder)
    return Machine(CountingRunner(), folder, folder, folder, {"PATH": f"{folder}/bin:{os.environ['PATH']}"})


def test_all_is_collected_in_one_round_trip(bench):
    machine = machine_in(bench)
    group = collectors.for_machine(machine, booted=True, long_runs=False)
    bench.write("log", "booted\n")
    boot = group.after_boot(bench.folder.joinpath)
    assert "/" in boot.fields["mounts"] and "/proc" not in boot.fields["mounts"]
    machine.check(group.wrap("echo running >> log"), "the run")
    run = group.after_run(bench.folder.joinpath)
    assert (boot.texts, run.texts) == ({"dmesg": "booted\n"}, {"dmesg": "running\n"})
    assert (
        run.fields.keys() == {"counters", "modules", "taint"} and run.fields["counters"]["vmstat.pgfault"] > 0
    )
    assert machine.runner.calls == 3


def test_a_short_command_on_this_host_costs_no_round_trip(bench):
    machine = machine_in(bench)
    group = collectors.for_machine(machine, booted=False, long_runs=False)
    assert (group.wrap("true"), group.after_run(bench.folder.joinpath)) == ("true", collectors.Collected())
    assert machine.runner.calls == 0
