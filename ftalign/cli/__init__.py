"""The `ftalign` command. Results go to standard output or `-o`, and messages to standard error."""

import warnings

import typer

from ftalign.cli import align, convert, crop, demo, evaluate, info, track, train
from ftalign.cli.outputs import complain

MAX_PIXELS = 250_000_000

app = typer.Typer(
    help="Find faces and their landmarks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.demo)
app.command("align")(align.align)
app.command("track")(track.track)
app.command("crop")(crop.crop)
app.command("train")(train.train)
app.command("eval")(evaluate.evaluate)
app.command("convert")(convert.convert)
app.command("info")(info.info)


def main() -> None:
    from PIL import Image

    # Pillow warns above its limit, and refuses from the header above twice that.
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    warnings.formatwarning = lambda message, *details, **more: f"ftalign: {message}\n"
    try:
        app()
    except (ValueError, OSError) as error:
        complain(error)
        raise SystemExit(2) from None
