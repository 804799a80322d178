import sys
from typing import Annotated, Optional

from typer import Option


def doctor(
    preset: Annotated[
        Optional[str], Option(help="The preset to try. Default: paper on a GPU, and a miniature of it without one.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of text.")] = False,
    fetch: Annotated[
        bool, Option("--fetch", help="Only download the pretrained backbone, for machines that have no internet.")
    ] = False,
) -> None:
    """Check that this machine scores exactly and can train, and how fast. Needs no data set or download.

    Example: w4s doctor
    """
    if fetch:
        from world4scorer.model.encoder import fetch_backbone

        fetch_backbone()
        print("The backbone is in Hugging Face's cache. Where there is no internet, set HF_HUB_OFFLINE=1.")
        return
    from world4scorer.doctor import text
    from world4scorer.doctor.examination import examine

    result = examine(preset)
    print(text.as_json(result) if as_json else text.as_text(result))
    sys.exit(1 if result.faults else 0)
