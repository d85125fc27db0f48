"""The commands. Each imports what it needs when it runs, so that `oarlock python` starts at once."""

from __future__ import annotations

import os
import pkgutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Any, NoReturn

import click

import oarlock
from oarlock.cli import options
from oarlock.escaping import escape_control_characters

ELSEWHERE = ("bench", "build", "check", "eval", "inspect", "profile", "run")
"""Commands that have a module of their own."""
STARTUP = Path(__file__).parent / "startup"


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted([*self.commands, *ELSEWHERE])

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in ELSEWHERE:
            return super().get_command(ctx, cmd_name)
        command: click.Command = pkgutil.resolve_name(f"oarlock.cli.{cmd_name}:{cmd_name}")
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (oarlock.OarlockError, MemoryError, PermissionError) as error:
            raise click.ClickException(escape_control_characters(str(error))) from None
        except click.UsageError as error:
            # Click quotes extra arguments verbatim, and a shell glob can expand to any file name.
            raise click.UsageError(escape_control_characters(error.format_message()), error.ctx) from None
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(oarlock.__version__, prog_name="oarlock")
def main() -> None:
    """Runs PaddlePaddle models without PaddlePaddle.

    A MODEL is a folder, a prefix, either of a saved model's files, or hf://OWNER/NAME.
    """


@main.command()
@click.argument("model")
@click.option(
    "--target",
    envvar="OARLOCK_TARGET",
    default="native",
    help="avx512, avx2, sse2, neon or native (this CPU).",
)
@click.option("--input", "files", multiple=True, metavar="[NAME=]FILE.npy", help="Also run on this input.")
@click.option("--shape", "shapes", multiple=True, metavar="[NAME=]1,3,48,320", help="Or on a made-up one.")
@options.as_json
def warm(model: str, target: str, files: tuple[str, ...], shapes: tuple[str, ...], as_json: bool) -> None:
    """Compiles MODEL into the code cache.

    It serves a service that runs with the same OARLOCK_TARGET.
    """
    from oarlock.cli.warm import warm

    entries = warm(model, target, files, shapes)
    report = {"entries": len(entries), "target": target, "folder": str(next(iter(entries)).parent)}
    options.show(
        report, as_json, lambda _: ["{entries} entries for {target} are in {folder}".format(**report)]
    )


_PASSING_ON = {"ignore_unknown_options": True, "allow_interspersed_args": False}


@main.command(context_settings=_PASSING_ON, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def python(arguments: tuple[str, ...]) -> None:
    """Runs Python, with `import paddle` meaning Oarlock.

    That holds in the processes that it starts too.
    """
    _become([sys.executable, *arguments])


@main.command("exec", context_settings=_PASSING_ON)
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
def execute(command: tuple[str, ...]) -> None:
    """Runs COMMAND, with `import paddle` meaning Oarlock.

    COMMAND takes this process's place, so its signals and its exit status are its own. It is looked for in
    Oarlock's own environment first, since only a Python that has Oarlock can use it.

    \b
        oarlock exec gunicorn --preload --workers 2 app:app
    """
    _become(list(command), PATH=_first(sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)))


def _first(folder: str | Path, others: str | None) -> str:
    return os.pathsep.join(filter(None, [str(folder), others]))


def _become(command: list[str], **variables: str) -> NoReturn:
    variables["PYTHONPATH"] = _first(STARTUP, os.environ.get("PYTHONPATH"))
    # Python ignores these, and the command would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, {**os.environ, **variables})
    except (OSError, ValueError) as error:
        click.echo(f"Error: {command[0]!r} cannot be run: {getattr(error, 'strerror', error)}", err=True)
        sys.exit(127 if isinstance(error, FileNotFoundError | ValueError) else 126)
