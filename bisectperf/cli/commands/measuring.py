"""The commands that measure chosen kernels: `compare`, `explain`, `narrow`, `test-patch` and `shell`."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import Any

import click

from bisectperf.cli import options
from bisectperf.cli.context import (
    CommandContext,
    benchmark_option,
    pass_context,
    question_option,
    state_option,
)
from bisectperf.cli.options import run_request
from bisectperf.cli.run_session import carry_out, narrowing_code, run_comparison, run_patch_test
from bisectperf.errors import CommitError, HostError
from bisectperf.report import labels
from bisectperf.report.formats import text


@click.command(cls=options.StrictCommand)
@click.argument(
    "revisions", metavar="REV...", nargs=-1, required=True, shell_complete=options.complete_revision
)
@click.option(
    "--each", metavar="VARIANT", multiple=True, help="Measure under this variant, or under KEY=VALUE."
)
@click.option(
    "--patch",
    "patches",
    metavar="PATCH",
    type=click.Path(readable=False),
    multiple=True,
    help="Also measure each REV with this mail, diff or commit applied.",
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 5 if something is worse, and with 4 if something has failed or is undecided.",
)
@options.trust_option
@options.compare_options
@options.config_options
@options.invocation_options
@click.option("--restart", is_flag=True, help="Start over. The old journal is kept.")
@state_option
@pass_context
def compare(context: CommandContext, /, **flags: Any) -> int:
    """Measure revisions and variants side by side.

    REV is a commit, a kernel image or a kernel package. The first one is the baseline.

    \b
    Example:
      bisectperf compare v4.14 v4.15 --each pti-on --each pti-off
    """
    return run_comparison(context, run_request(flags))


@click.command(cls=options.StrictCommand)
@click.argument("revisions", metavar="[OLD NEW]", nargs=-1, shell_complete=options.complete_revision)
@click.option(
    "--runs",
    "profile_runs",
    type=click.IntRange(min=2),
    metavar="N",
    help="How often to profile each kernel.  [default: 3]",
)
@options.config_options
@click.option("--restart", is_flag=True, help="With OLD and NEW, set the folder's journal aside first.")
@state_option
@question_option
@benchmark_option
@pass_context
def explain(context: CommandContext, /, **flags: Any) -> None:
    """Profile the culprit against its parent.

    After `compare`, it profiles the subjects. OLD and NEW name two other commits, images or packages.

    \b
    Example:
      bisectperf explain
      bisectperf explain v6.1 v6.2 --bench 'hackbench -g 8'
    """
    from bisectperf.session.explain import explain as profile

    request = run_request(flags)
    starts_anew = (
        flags["restart"] or "benchmark.kind" in request.overrides or not context.state.journal_file.exists()
    )
    if not (flags["config"] or (flags["revisions"] and starts_anew)):
        # Not bisectperf.yaml, but the one that the journal names.
        request = replace(request, config_file=None)
    context.go_on = "give the same command again"
    carry_out(profile, context, request, text.last_profiles)


@click.command(cls=options.StrictCommand)
@click.argument("revisions", metavar="[CULPRIT...]", nargs=-1)
@click.option("--restart", is_flag=True, help="Measure anew a culprit that was narrowed before.")
@options.tree_option
@options.set_option
@state_option
@question_option
@benchmark_option
@pass_context
def narrow(context: CommandContext, /, **flags: Any) -> int:
    """Find the hunks of the culprit that bring its change.

    If there are several culprits, it takes all of them, or those that you name. If you give the same command
    again, it resumes.

    \b
    Example:
      bisectperf narrow
    """
    from bisectperf.session.narrow import narrow as search

    context.go_on = "give the same command again"
    return narrowing_code(carry_out(search, context, run_request(flags), text.hunks), flags["revisions"])


@click.command("test-patch", cls=options.StrictCommand)
@click.argument("patch", type=click.Path(readable=False, allow_dash=True))
@click.option(
    "--on",
    metavar="REV",
    default="",
    shell_complete=options.complete_revision,
    help="The commit to apply it to.  [default: the bad end]",
)
@click.option("--restart", is_flag=True, help="Measure anew a patch that was tested before.")
@options.trust_option
@options.tree_option
@options.set_option
@state_option
@question_option
@benchmark_option
@pass_context
def test_patch(context: CommandContext, /, patch: str, on: str, **flags: Any) -> int:
    """Test a patch with the benchmark of this folder's bisection.

    PATCH is a saved mail, an mbox, a folder of mails, a diff, a quilt queue, a commit or a branch. If you
    give the same command again, it resumes.

    \b
    Example:
      bisectperf test-patch fix.eml
      bisectperf report --format reply
    """
    if not patch:
        raise click.UsageError("the name of the patch is empty")
    return run_patch_test(context, replace(run_request(flags), patch=patch, on=on))


@click.command(cls=options.StrictCommand)
@click.argument("revision", metavar="REV", shell_complete=options.complete_revision)
@click.argument("words", metavar="[-- COMMAND]", nargs=-1)
@options.config_options
@state_option
@question_option
@benchmark_option
@pass_context
def shell(context: CommandContext, /, revision: str, **flags: Any) -> int:
    """Build and boot REV, and open a shell in the guest.

    The benchmark's set-up runs first. If this folder has a bisection, its settings are used.

    \b
    Example:
      bisectperf shell v6.1
      bisectperf shell v6.1 -- cat /proc/mounts
    """
    from bisectperf.cli.progress import PhaseLines
    from bisectperf.session.shell import shell as open_shell

    command = " ".join(flags.pop("words"))
    request = replace(run_request(flags), revisions=(revision,))
    start = None
    if context.state.journal_file.exists() and not flags["config"]:
        trail = replace(context.state, benchmark="").read()
        request = request.with_config_of(trail.invocations[-1])
        if not flags["tree"]:
            start = trail.start
            request = replace(request, overrides={"tree": start.tree, **request.overrides})
    try:
        return open_shell(request, command, start, PhaseLines(context), context.state.benchmark)
    except CommitError as error:
        log = f"The whole log: {error.log}" if error.log else ""
        raise HostError(
            f"{revision} {labels.FAILURE_VERBS[error.stage]}:\n{textwrap.indent(str(error), '  ')}", log
        ) from error
