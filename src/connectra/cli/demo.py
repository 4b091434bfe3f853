"""The `connectra demo` command."""

from pathlib import Path

from connectra.cli import options
from connectra.cli.session import log_lines
from connectra.options import Jobs, Seed


def demo(
    output: options.Output = Path("demo"),
    seed: Seed = 0,
    jobs: Jobs = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Simulate a study with planted effects, and run both analyses on it."""
    log_lines(f"Simulating a cohort in {output}, then running regress and classify on it.")
    from connectra.workflows.demo import run_demo

    result = run_demo(output, seed=seed, jobs=jobs, overwrite=overwrite, progress=True)
    log_lines("", *result.summary, "")
    log_lines(f"Data: {output / 'series'} and {output / 'participants.tsv'}")
    log_lines(*(f"Report: {output / name / 'report.html'}" for name in ("regress", "classify")))
