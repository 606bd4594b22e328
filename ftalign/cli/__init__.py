"""The `ftalign` command. Results go to standard output or `-o`, and messages to standard error."""

import warnings

import typer

from ftalign.backend.memory import NO_ROOM, is_out_of_memory
from ftalign.cli import align, convert, crop, demo, evaluate, export, info, track, train
from ftalign.cli.outputs import print_message

MAX_PIXELS = 250_000_000

app = typer.Typer(
    help="Find faces and their landmarks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # The rich help shows a flag as if it took a value.
)
app.command("demo")(demo.demo)
app.command("align")(align.align)
app.command("track")(track.track)
app.command("crop")(crop.crop)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("convert")(convert.convert)
app.command("export")(export.export)
app.command("info")(info.info)


def main() -> None:
    from PIL import Image

    # Pillow warns above its limit, and refuses from the header above twice that.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
    with warnings.catch_warnings(action="default", category=UserWarning):
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        warnings.showwarning = lambda message, *details, **more: print_message(message)
        try:
            app()
        except Exception as error:
            if not isinstance(error, ValueError | OSError) and not is_out_of_memory(error):
                raise
            print_message(error if isinstance(error, ValueError | OSError) else f"the job {NO_ROOM}")
            raise SystemExit(2) from None
