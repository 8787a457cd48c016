"""The command line. Everything slow is imported inside the command that needs it."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bayeshiv import __version__
from bayeshiv.errors import ConvergenceWarning, DataError
from bayeshiv.files import replacing

if TYPE_CHECKING:
    from bayeshiv.analysis import Analysis
    from bayeshiv.cohort import Cohort
    from bayeshiv.results import Estimate

REFUSED, NOT_CONVERGED = 1, 3
_RESULTS = ("fit.nc", "summary.csv", "sensitivity.csv", "report.html")
_DEMO_ATTRIBUTE = "bayeshiv_demo"
_PUBLISHED = "published"

# Typer's own tracebacks can print local variables, which here would be patient data.
app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the results.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier output.")]
Fewest = Annotated[int, typer.Option(min=1, help="Refuse a factor level that fewer subjects have.")]


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"bayeshiv {__version__}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Bayesian models of HIV cohorts. Start with `bayeshiv demo`."""


@app.command()
def demo(out: Folder = Path("demo"), overwrite: Overwrite = False) -> None:
    """Fit viral decay to a simulated cohort, cross-check it and write a report."""
    with _plain_errors():
        if not (overwrite or _holds_demo(out)):
            _refuse_to_replace(*(out / name for name in _RESULTS))
        from bayeshiv.analysis import read_analysis

        analysis = read_analysis(_examples()["viral-decay"])
        _run(analysis, out, {_DEMO_ATTRIBUTE: 1})


@app.command()
def new(
    model: Annotated[str, typer.Argument(help="Such as viral-decay or additive-quantile.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The file to write; by default MODEL.toml.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write an analysis file to edit."""
    with _plain_errors():
        known = _examples()
        if model not in known:
            raise DataError(f"There is no model {model!r}. Choose {' or '.join(sorted(known))}.")
        target = out or Path(known[model].name)
        if not overwrite:
            _refuse_to_replace(target)
        with replacing(target) as scratch:
            scratch.write_bytes(known[model].read_bytes())
        typer.echo(f"Wrote {target}. Edit it, then: bayeshiv run {target} --out results")


@app.command()
def run(
    analysis: Annotated[Path, typer.Argument(help="An analysis file, as `new` writes.")],
    out: Folder,
    overwrite: Overwrite = False,
    reference: Annotated[bool, typer.Option(help="Cross-check by maximum likelihood.")] = True,
    sensitivity: Annotated[bool, typer.Option(help="Try other priors.")] = True,
) -> None:
    """Run an analysis file, and write report.html, summary.csv, sensitivity.csv and fit.nc."""
    with _plain_errors():
        if not overwrite:
            _refuse_to_replace(*(out / name for name in _RESULTS))
        from bayeshiv.analysis import read_analysis

        _run(read_analysis(analysis), out, {}, reference, sensitivity)


@app.command()
def predict(
    fit: Annotated[Path, typer.Argument(help="A saved fit or an export.")],
    data: Annotated[Path, typer.Argument(help="Visits, with the columns used at fitting.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    subjects: Annotated[Path | None, typer.Option(help="A table with a row per subject.")] = None,
    rebound: Annotated[Path | None, typer.Option(help="Visits timed from interruption.")] = None,
    new_subjects: Annotated[
        bool, typer.Option("--new-subjects", help="These are other people, whatever their IDs.")
    ] = False,
    capacity: Annotated[
        int | None, typer.Option(min=0, help="Triage: test exactly this many of those waiting.")
    ] = None,
    audit: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Triage: also test this share at random.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the result.")] = 1,
    overwrite: Overwrite = False,
) -> None:
    """Predict the response at each visit of a table, each subject's risk, or whom to test."""
    with _plain_errors():
        tables = {k: path for k, path in (("subjects", subjects), ("rebound", rebound)) if path}
        _check_output(out, overwrite, fit, data, *tables.values())
        from bayeshiv.reporting.predictions import cohort_like, with_rows_left_out, worklist_summary
        from bayeshiv.reporting.tables import write_csv
        from bayeshiv.results.export import Export, reading_of
        from bayeshiv.storage import load

        loaded = load(fit)
        triages = hasattr(loaded, "worklist")
        options = {k: x for k, x in (("capacity", capacity), ("audit", audit)) if x is not None}
        if options and not triages:
            raise DataError("--capacity and --audit are for a CD4 triage fit. Leave them out.")
        reading = loaded.reading if isinstance(loaded, Export) else reading_of(loaded)
        cohort, absent = cohort_like(reading, data, **tables)
        for column in absent:
            _warn(f"The data has no column {column!r}, so the predictions do without it.")
        predictions = loaded.predict(cohort, seed=seed, new_subjects=new_subjects, **options)
        table = with_rows_left_out(predictions, cohort)
        if triages:
            typer.echo(worklist_summary(table))
            if loaded.rule.reason:
                _warn(f"Everyone is tested, because {loaded.rule.reason}.")
        elif blank := int(table["estimate"].isna().sum()):
            _warn(f"{blank:,} of {len(table):,} rows have no prediction; see the column `basis`.")
        write_csv(table if loaded.converged else table.assign(converged=False), out)
        typer.echo(f"Wrote {len(table):,} rows to {out}.")
        _finish(loaded)


@app.command()
def export(
    fit: Annotated[Path, typer.Argument(help="A saved risk or triage fit.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The JSON file to write.")],
    fewest: Fewest = 5,
    overwrite: Overwrite = False,
) -> None:
    """Write a risk or triage fit without its patients, for `predict` and `calculator`."""
    with _plain_errors():
        _check_output(out, overwrite, fit)
        from bayeshiv import storage

        made = storage.export(storage.load(fit), out, fewest=fewest)
        typer.echo(f"Wrote {out}. It holds no patient rows.")
        _finish(made)


@app.command()
def calculator(
    fit: Annotated[
        Path,
        typer.Argument(help=f"A saved risk or triage fit, an export, or the word {_PUBLISHED}."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The HTML file to write.")],
    title: Annotated[str | None, typer.Option(help="The page's heading.")] = None,
    fewest: Fewest = 5,
    overwrite: Overwrite = False,
) -> None:
    """Write a page that gives one patient's result, on a phone and offline."""
    with _plain_errors():
        _check_output(out, overwrite, fit)
        from bayeshiv.families.risk.published import published_failure_score
        from bayeshiv.reporting import calculators
        from bayeshiv.storage import load

        loaded = None if str(fit) == _PUBLISHED else load(fit)
        calculators.calculator(loaded or published_failure_score, out, title=title, fewest=fewest)
        typer.echo(f"Wrote {out}. Open it in a browser. It holds no patient rows.")
        if loaded:
            _finish(loaded)


def _finish(loaded: Any) -> None:
    """Pass on what a fit or an export says against itself."""
    from bayeshiv.results import Fit

    whole = isinstance(loaded, Fit)
    if (loaded.cohort if whole else loaded).simulated:
        _warn("The fit was made on simulated data.")
    if not loaded.converged:
        _warn(loaded.convergence.sentence if whole else loaded.verdict)
        raise typer.Exit(NOT_CONVERGED)


def _run(
    analysis: "Analysis",
    out: Path,
    attributes: dict[str, int],
    cross_check: bool = True,
    other_priors: bool = True,
) -> None:
    from tempfile import TemporaryFile

    from bayeshiv.checks.comparison import compare
    from bayeshiv.checks.robustness import sensitivity
    from bayeshiv.reporting.page import report
    from bayeshiv.reporting.tables import write_csv

    cohort = analysis.cohort()
    # A misnamed prior or a locked folder should cost no sampling.
    for model in (analysis.model, *analysis.alternatives.values()):
        model.prior_table(cohort)
    out.mkdir(parents=True, exist_ok=True)
    TemporaryFile(dir=out).close()
    typer.echo(f"{cohort!r}\n")

    fit = analysis.fit(cohort, progress=True)
    fit.idata.attrs.update(attributes)
    typer.echo(f"{fit!r}\n")
    # Someone who has stopped the sampler does not want a bootstrap and more fits to begin.
    stopped = bool(fit.idata.attrs.get("interrupted"))
    cross_check, other_priors = cross_check and not stopped, other_priors and not stopped
    names = [name for name in _RESULTS if other_priors or name != "sensitivity.csv"]
    earlier = any((out / name).exists() for name in _RESULTS)
    with ExitStack() as stack:
        # Earlier results give way all together, so that no old report sits beside a new fit.
        paths = {n: stack.enter_context(replacing(out / n)) if earlier else out / n for n in names}
        fit.save(paths["fit.nc"])
        summary = fit.summary().join(fit.parameters[["unit", "meaning"]])
        write_csv(
            summary.assign(converged=fit.converged, simulated=cohort.simulated).reset_index(),
            paths["summary.csv"],
        )

        estimate = _reference(analysis, cohort) if cross_check else None
        notes = ["The reference could not be computed."] * (cross_check and estimate is None)
        if estimate is not None:
            typer.echo(compare(fit, estimate).sentence)
        checks = []
        if other_priors:
            sets = {name: model.priors for name, model in analysis.alternatives.items()}
            workers = analysis.sampling.get("workers")
            checks.append(sensitivity(fit, sets or None, quick=not sets, workers=workers))
            write_csv(checks[0].table.reset_index(), paths["sensitivity.csv"])
            typer.echo(checks[0].sentence)
        report(fit, paths["report.html"], reference=estimate, checks=checks, notes=notes)
    if not other_priors:
        (out / "sensitivity.csv").unlink(missing_ok=True)
    typer.echo(f"\nWrote {', '.join(names)} in {out}. Open {out / 'report.html'} in a browser.")
    if not fit.converged:
        _warn(fit.convergence.sentence)
        raise typer.Exit(NOT_CONVERGED)


def _reference(analysis: "Analysis", cohort: "Cohort") -> "Estimate | None":
    try:
        return analysis.model.reference(cohort, **analysis.reference, progress=True)
    except Exception as error:  # Whatever stopped the cross-check, the posterior is still wanted.
        _warn(f"The reference could not be computed, so the fit has no cross-check. {error}")
        return None


def _examples() -> dict[str, Path]:
    files = resources.files("bayeshiv.analyses").iterdir()
    return {f.name.removesuffix(".toml"): Path(str(f)) for f in files if f.name.endswith(".toml")}


def _holds_demo(folder: Path) -> bool:
    """Running the demo again may replace its own output, but nobody's results."""
    import h5py

    try:
        with h5py.File(folder / "fit.nc") as file:
            return _DEMO_ATTRIBUTE in file.attrs
    except OSError:
        return False


def _check_output(out: Path, overwrite: bool, *inputs: Path) -> None:
    if out.resolve() in [path.resolve() for path in inputs]:
        raise DataError(f"{out} is one of the inputs. Choose another --out.")
    if not overwrite:
        _refuse_to_replace(out)


def _refuse_to_replace(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise DataError(f"{path} exists already. Choose another --out, or pass --overwrite.")


def _warn(message: str) -> None:
    typer.echo(f"Warning: {message}", err=True)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turn what a user can put right into one message."""
    try:
        with warnings.catch_warnings():
            # The commands say so themselves, once, and in their exit status.
            warnings.simplefilter("ignore", ConvergenceWarning)
            yield
    except BrokenPipeError:
        raise
    except (DataError, OSError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.strerror:
            message = f"Cannot write the output: {error.strerror}. Check --out and the disk."
        typer.echo(f"Error: {message}", err=True)
        raise typer.Exit(REFUSED) from None
