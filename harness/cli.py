"""The `ctxgate` command. Each command imports what it needs, so that `--help` and `report` load no model library."""

import gc
import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from importlib.metadata import entry_points, version
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from ctxgate.records.activity import Display, doing, make_way, own_copy_of
from ctxgate.records.errors import CtxgateError, printable

if TYPE_CHECKING:
    from ctxgate.harness.run.run import Run

app = typer.Typer(
    help="Measure how many characters of context a model can use, and what a translation recovers.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class Backend(StrEnum):
    auto = "auto"
    mlx = "mlx"
    torch = "torch"
    server = "server"


Study = Annotated[str, typer.Argument(help="A study file, or demo, demo-pairs, bielik or translation-assist.")]
RunDir = Annotated[Path | None, typer.Option(help="The run folder.  [default: runs/STUDY]")]
BackendOption = Annotated[Backend | None, typer.Option(help="Overrides the study's backend.")]
Models = Annotated[
    list[str] | None,
    typer.Option(metavar="[NAME=]PATH", help="Replaces the study's models, or names one to keep; repeatable."),
]
Folder = Annotated[Path, typer.Argument(help="A run folder, or an export of one.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"ctxgate {version('ctxgate')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


@app.command()
def run(
    study: Study = "demo",
    run_dir: RunDir = None,
    backend: BackendOption = None,
    model: Models = None,
    workers: Annotated[int, typer.Option("-n", "--workers", min=0, help="Worker processes on this machine.")] = 0,
    tx: Annotated[list[str] | None, typer.Option(help="A worker elsewhere, as an xdist gateway; repeatable.")] = None,
    subset: Annotated[str | None, typer.Option("-k", help="Only the groups that match this pytest expression.")] = None,
) -> None:
    """Run the gates, then the grid, then the report. Run it again to resume."""
    from ctxgate.harness.command.suite import run_study

    gateways = [*(tx or []), *["popen"] * (workers if tx or workers > 1 else 0)]
    options = [*(f"--tx={gateway}" for gateway in gateways), *["--dist=load"] * bool(gateways)]
    with _opened(study, run_dir, backend, model) as opened:
        raise typer.Exit(run_study(opened, options + ([f"-k={subset}"] if subset else [])))


@app.command()
def gates(study: Study = "demo", run_dir: RunDir = None, backend: BackendOption = None, model: Models = None) -> None:
    """Run only the gates."""
    from ctxgate.harness.command.suite import run_gates

    with _opened(study, run_dir, backend, model) as opened:
        raise typer.Exit(run_gates(opened))


@app.command()
def plan(
    study: Study = "demo",
    run_dir: RunDir = None,
    model: Models = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON in place of tables.")] = False,
    prompts: Annotated[Path | None, typer.Option(help="Also write every prompt's token ids to this file.")] = None,
    precision: Annotated[float, typer.Option(min=1, help="The margin, in percent, to count the items for.")] = 25,
    timed: Annotated[
        bool, typer.Option("--time", help="Load each model, time a few prompts, and give the hours.")
    ] = False,
    backend: BackendOption = None,
) -> None:
    """Show ceilings, the grid, the likely precision, the work and the memory. Only --time needs the weights."""
    from ctxgate.analysis.report.render import plain
    from ctxgate.harness.command import hours, overview

    with _opened(study, run_dir, backend, model) as opened:
        if timed:
            opened.resolve_dtype()
        preview = opened.preview()
        found = overview.overview(opened, preview, precision / 100)
        blocks = overview.tables(found)
        if timed:
            found["hours"] = hours.project(opened, preview)
            blocks.append(hours.table(found["hours"]))
        if prompts:
            overview.write_prompts(preview, prompts)
            if preview.manifest.restricted:
                typer.echo(printable(f"{prompts} holds restricted text. Keep it private."), err=True)
    typer.echo(json.dumps(found, indent=1) if as_json else plain(blocks, _width()), nl=as_json)


@app.command()
def report(folder: Folder) -> None:
    """Grade a run's stored rows and write its report."""
    from ctxgate.analysis.report.write import write_report

    _apply_new_restrictions(folder)
    written = write_report(folder)
    typer.echo(written.terminal(_width()), nl=False)
    raise typer.Exit(0 if written.findings.has_results else 1)


@app.command()
def export(folder: Folder, out: Annotated[Path, typer.Argument(help="A new folder.")]) -> None:
    """Write a bundle with no text in it, from which `report` recomputes every number."""
    from ctxgate.analysis.export import export_run

    _apply_new_restrictions(folder)
    export_run(folder, out)
    typer.echo(printable(f"Wrote {out}. Its report: ctxgate report {out}"))


@app.command()
def init(
    name: Annotated[str, typer.Argument(help="The study's name; NAME.toml is written.")],
    source: Annotated[str, typer.Option("--from", help="The built-in study to start from.")] = "demo",
) -> None:
    """Write a commented study file to edit, and set this folder up for `pytest gates`."""
    from ctxgate.harness.command.init import init_study

    typer.echo(printable("\n".join(init_study(name, source))))


@app.command()
def show(
    folder: Folder,
    prompt: Annotated[str, typer.Argument(metavar="ID", help="Such as multikey/pl/3/2000/0.7.")],
    study: Annotated[str | None, typer.Option(help="The run's study file, if it has moved.")] = None,
) -> None:
    """Print one prompt in full, with the right answer and each model's."""
    from ctxgate.harness.command.show import show as lines

    with doing("building the prompt"):
        text = "\n".join(lines(folder, prompt, study))
    typer.echo(printable(text))


@app.command()
def tokens(
    tokenizers: Annotated[
        list[str], typer.Argument(metavar="[NAME=]TOKENIZER...", help="A folder, a hub id or a tokenizer's file.")
    ],
    corpus: Annotated[list[str], typer.Option(metavar="LANG=PATH", help="A file or a folder; repeatable.")],
    parallel: Annotated[bool, typer.Option("--parallel", help="The corpora are translations of each other.")] = False,
    characters: Annotated[int, typer.Option(min=1_000, help="The most that is taken from each corpus.")] = 1_000_000,
    out: Annotated[Path, typer.Option(help="The folder for the table and the figure.")] = Path("runs/tokens"),
    text_column: Annotated[
        str | None, typer.Option(help="The tables' column of text, if it has no usual name.")
    ] = None,
    split_pattern: Annotated[str | None, typer.Option(help="The pat_str of unpublished tiktoken ranks.")] = None,
) -> None:
    """Compare what tokenizers cost on your text. No model is needed."""
    from ctxgate.analysis.report.render import plain
    from ctxgate.harness.command.tokens import compare_tokenizers

    table = compare_tokenizers(
        tokenizers,
        corpus,
        out,
        parallel=parallel,
        characters=characters,
        text_column=text_column,
        split_pattern=split_pattern,
    )
    typer.echo(plain([table, f"As SVG, PDF, LaTeX, CSV and JSON: {out / 'tokens'}.*"], _width()), nl=False)


@app.command()
def machine(
    backend: Annotated[Literal["auto", "mlx", "torch"], typer.Option()] = "auto",
    dtype: Annotated[Literal["auto", "bfloat16", "float16", "float32"], typer.Option()] = "auto",
    tokens: Annotated[int, typer.Option(min=512, max=32_768, help="The length of the long prompts.")] = 32_768,
    layers: Annotated[int | None, typer.Option(min=2, help="[default: as many as fit; on a CPU, 2]")] = None,
    peer: Annotated[bool, typer.Option(help="Also time batched transformers, and compare the logits.")] = True,
) -> None:
    """Check and time this machine on random weights of real models' shapes. Nothing is downloaded."""
    from ctxgate.harness.command.machine import Trial, check_machine

    with doing("trying this machine"):
        for line in check_machine(Trial(backend, dtype, tokens, layers, peer)):
            make_way()
            typer.echo(printable(line))


# Packages that stand on the harness, such as training, add their commands through pyproject.toml.
for _command in entry_points(group="ctxgate.commands"):
    app.command(_command.name)(_command.load())


@contextmanager
def _opened(study: str, folder: Path | None, backend: Backend | None, models: list[str] | None) -> Iterator["Run"]:
    from ctxgate.harness.run.run import Run
    from ctxgate.harness.study.load import load_study

    opened = Run(load_study(study, models or (), backend.value if backend else None), folder)
    try:
        yield opened
    finally:
        opened.close()


def _apply_new_restrictions(directory: Path) -> None:
    from ctxgate.harness.run.locating import apply_new_restrictions
    from ctxgate.records.folder import RunFolder

    apply_new_restrictions(RunFolder(directory))


def _width() -> int:
    return shutil.get_terminal_size((110, 24)).columns


def main() -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Importing the model libraries makes a million lasting objects, which the collector would go through many times.
    gc.set_threshold(100_000)
    try:
        with closing(Display(own_copy_of(2))) as display:
            display.start()
            app()
    except CtxgateError as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        sys.exit(1)
    except OSError as error:
        typer.echo(
            printable(f"Error: {error.filename or 'a system call failed'}: {error.strerror or error}."), err=True
        )
        sys.exit(1)
    finally:
        # Skip the final collection too, except with Triton loaded: it would print its frozen objects as leaks.
        if "triton" not in sys.modules:
            gc.freeze()


if __name__ == "__main__":
    main()
